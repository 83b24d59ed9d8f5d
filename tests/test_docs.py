"""The docs' examples run, and their reference matches the schema."""

import linecache
import re
import sys
from collections import Counter
from types import ModuleType

import pandas as pd
import pytest
import torch
import yaml
from torch import nn

from benchmarks.tables import camvid
from benchmarks.tables import tables as result_tables
from datamodules.core.limits import LIMITS
from study import metrics
from study.analysis.problem import problems as problems_of
from study.analysis.selection import Selection
from study.commands.objects import objects_stored
from study.config.keys import SETTING_KEYS, flatten
from study.config.loading import load_study
from study.config.reference import reference
from study.engines.machine import silence_lightning
from study.methods import METHODS
from study.report.verdicts import statements
from study.store.configs import load_config
from study.store.folder import StudyFolder
from tests import examples
from tests.helpers import ROOT, TINY, record

OWN = (ROOT / "docs/own.md").read_text()
FILES = dict(re.findall(r"```(?:python|yaml)\n# (\S+)\n(.*?)```", OWN, re.S))
BRIEF = "seeds=1", "train.steps=3", "train.batch_size=4", "search.trials=2", "test.samples=2"


def run_example(page, opening):
    (code,) = re.findall(rf"```python\n({opening}.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    names, cell = {"__name__": "example"}, f"<{page}: {opening}>"
    linecache.cache[cell] = len(code), None, code.splitlines(keepends=True), cell  # As a notebook.
    with silence_lightning():
        exec(compile(code, cell, "exec"), names)
    return names


def test_the_config_reference_is_current():
    expected = reference()
    assert expected in (ROOT / "docs/config.md").read_text(), "python -m study.config.reference"


def test_the_tables_of_results_are_those_of_the_kept_runs():
    for page, texts in result_tables().items():
        assert [text for text in texts if text not in (ROOT / "docs" / page).read_text()] == []


def test_a_camvid_seed_that_was_trained_again_counts_once(monkeypatch):
    original = camvid.stored("camvid-cpu")
    monkeypatch.setattr(camvid, "stored", lambda study: original)
    assert set(camvid._with_default_tolerance().Seeds) == {"3"}


def test_the_limits_are_current():
    assert [what for what, most in LIMITS.items() if f"{most:,} {what}" not in OWN] == []


def test_the_layer_example_learns_its_rates():
    names = run_example("python.md", "import torch")
    assert names["samples"].shape == (50, 256, 1)
    assert all(abs(rate - 0.1) > 0.01 for rate in names["dropout_rates"](names["model"]).values())


def test_the_readmes_loop_raises_the_rate_on_labels_that_are_noise():
    torch.manual_seed(0)
    names = run_example("../README.md", "import torch")
    assert names["dropout_rates"](names["model"])["2"] > 0.5
    assert names["samples"].std(0).min() > 0


def test_the_lightning_example_exports_what_it_learned():
    names = run_example("python.md", "import lightning")
    rates = [own.p for own in names["exported"].modules() if isinstance(own, nn.Dropout)]
    assert rates == list(names["dropout_rates"](names["model"]).values())
    assert abs(rates[0] - 0.1) > 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "problems"),
    [
        ("tables", {("houses", "mlp"), ("later", "mlp")}),
        ("images", {("pets", "cnn"), ("roads", "densenet-small")}),
        ("model", {("houses", "net.build")}),
        ("datamodule", {("signals", "mlp")}),
        ("method", {("diabetes", "mlp")}),
        ("rules", {("diabetes", "mlp")}),
    ],
)
def test_each_route_of_the_guide_runs(name, problems, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file, text in FILES.items():
        (tmp_path / file).write_text(text)
    houses = examples.houses().assign(agent="Bo", sold=pd.date_range("2024-01-01", periods=80))
    houses.to_csv("houses.csv", index=False)
    examples.pets(tmp_path / "pets"), examples.roads(tmp_path / "roads")
    longer = ["train.steps=50"] if name == "rules" else []  # Its rule first acts at that step.
    settings = *BRIEF, "validation.checks=1", *longer
    tidy, _ = record(f"runs/{name}", *settings, source=f"{name}.yaml")
    assert set(zip(tidy.results.dataset, tidy.results.model, strict=True)) == problems
    assert set(tidy.results.status) == {"ok"}
    if name == "method":
        assert tidy.results.query("method == 'gaussian.Dropout'").epistemic.iloc[0] > 0
        assert set(tidy.trials.method) == {"search", "gaussian.Dropout@search"}
    if name == "rules":
        runs = {run.arm.method: run for run in tidy.all_runs}
        assert runs["rules.Climb"].arm.role == "learned"
        climbed, plain = runs["rules.Climb"].chosen, runs["search"].trials[0]
        validation = plain.passes - 3 * 50 * 4  # What is left beside 50 steps on 4 rows each.
        assert climbed.passes == plain.passes + 3 * validation
        assert runs["rules.Rise@search"].chosen.scheduled_start[0] == 0
    if name == "model":
        (tmp_path / "net.py").unlink()
        assert run_example("own.md", "import mlflow")["predictions"].test_row.sum() == 8
        assert run_example("deploying.md", "import pandas")["predictions"].test_row.sum() == 8


def test_the_example_of_python_objects_runs(tmp_path, monkeypatch):
    def run_briefly(config, out):
        with objects_stored(config, [*BRIEF, "methods=as-is"], out) as (source, settings):
            return record(out, *settings, source=source)[0].results

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("study.api.run_study", run_briefly)
    examples.houses().to_csv("houses.csv", index=False)
    results = run_example("python.md", "from functools")["results"]
    assert set(results.model) == {"python.narrow", "python.wide"}
    assert set(results.status) == {"ok"}


def test_the_architectures_metric_and_method_run(tmp_path, monkeypatch):
    page = (ROOT / "docs/architecture.md").read_text()
    names = {**vars(metrics)}
    for package, name, code in re.findall(
        r"```python\n# study/(\w+)/(\w+)\.py\n(.*?)```", page, re.S
    ):
        names[name] = module = ModuleType(f"study.{package}.{name}")
        exec(code, vars(module))
        monkeypatch.setitem(sys.modules, module.__name__, module)
    lines = re.findall(r'```python\n"([\w-]+)": (.*),\n```', page)
    for registry, (name, entry) in zip((metrics.METRICS, METHODS), lines, strict=True):
        monkeypatch.setitem(registry, name, eval(entry, names))
    tables, _ = record(tmp_path, "methods=two-rates,concrete", "metric=mae", "refit=true")
    assert (tables.results.mae / tables.results.rmse).between(0.7, 0.95).all()
    assert set(tables.trials.settings) == {"train.clip=null"}
    assert "chose train.clip=null" in " ".join(
        statements(problems_of(Selection([StudyFolder(tmp_path)]))[0])[2].sentences
    )
    best = tables.trials.loc[tables.trials.groupby("seed").validation_score.idxmin()]
    assert set(tables.dropout.query("method == 'two-rates'").p_start) == set(best.p)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    """The anchors that GitHub gives a page's headings. A repeated heading gets a number."""
    found, seen = set(), Counter()
    for heading in re.findall(r"^#+ (.+)", prose(page), re.M):
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        found.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return found


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_links_between_pages_lead_to_a_file_and_its_heading():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]
    links = [
        (link, page)
        for page in pages
        for link in re.findall(r'(?:\]\(|<img src=")([^)":]+)[)"]', prose(page))
    ]
    assert sum("#" in link for link, _ in links) > 50
    assert [(link, page.name) for link, page in links if not leads_somewhere(link, page)] == []


def test_the_pages_that_the_source_names_exist_with_their_headings():
    links = [
        (link, path.name)
        for folder in ("study", "datamodules", "benchmarks", "conf", "examples")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".c", ".html", ".yaml", ".ipynb")
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())
    ]
    assert len(links) > 10
    assert [found for found in links if not leads_somewhere(found[0], ROOT / "README.md")] == []


def test_the_plain_recipe_is_the_first_releases_defaults():
    text = (ROOT / "docs/config.md").read_text().partition("## The plain recipe")[2]
    plain = load_study(yaml.safe_load(text.split("```")[1].removeprefix("yaml")))
    stored = load_config(ROOT / "tests/fixtures/format-1/diabetes").study
    differing = {key for key in SETTING_KEYS if flatten(plain)[key] != flatten(stored)[key]}
    assert differing <= TINY.keys(), "those are the keys that the folder's study set"
