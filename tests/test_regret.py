"""The regret benchmark's arithmetic, and that each of its tasks trains."""

import math
import os
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn

from benchmarks.regret import files, results
from benchmarks.regret.__main__ import main
from benchmarks.regret.cora import Cora
from benchmarks.regret.gcn import Gcn, read_cora
from benchmarks.regret.measures import odds_spread, regrets
from benchmarks.regret.own.vit import VisionTransformer
from benchmarks.regret.results import Outcome, Row, measure
from benchmarks.regret.studies import Studies
from benchmarks.regret.table import tables
from benchmarks.regret.tasks import GUESSES, HELDOUT, TASKS, Contender, Task
from datamodules.core.errors import InputError
from study import RateOptimizer, convert, dropout_rates, mc_predict
from study.core.specs import FitSpec, Given
from study.engines import fitting
from study.store.folder import StudyFolder
from tests.helpers import TINY

TASK = Task(True, range(3), (0.0, 0.1, 0.5), lambda *_: TINY)
DATA = Path(os.environ.get("STUDY_DATA_DIR", "no data"))
NEEDS = {
    "few-rows": "fashion-mnist",
    "small-text": "text",
    "small-encoder": "text",
    "airfoil": "tables",
    "noisy-labels": "mnist",
    "language": "text",
    "stochastic-depth": "fashion-mnist",
    "text": "text",
    "many-rows": "fashion-mnist",
}


def data_with(folder):
    if not (DATA / folder).exists():
        pytest.skip(f"STUDY_DATA_DIR has no {folder}")
    return DATA


def rows(method, p, nlls, inference="mc", checkpoint="mc", passes=100, rates=""):
    return [
        Row(method, p, inference, checkpoint, seed, checkpoint, 1, 9.0, nll, passes, rates)
        for seed, nll in enumerate(nlls)
    ]


def grid(inference="mc", checkpoint="mc"):
    """The rate 0.1 has the best mean, 1.1, though it loses two of the seeds."""
    return [
        *rows("fixed", 0.0, [0.9, 1.5, 1.5], inference, checkpoint, passes=50),
        *rows("fixed", 0.1, [1.0, 1.1, 1.2], inference, checkpoint),
        *rows("fixed", 0.5, [1.4, 1.0, 1.2], inference, checkpoint),
    ]


def test_regret_is_measured_from_the_rate_with_the_best_mean():
    learned = rows(HELDOUT, 0.1, [1.01, 1.12, 1.23], passes=150)
    found = regrets(pd.DataFrame(grid() + learned), TASK, "mc")
    assert found[HELDOUT, 0.1] == pytest.approx((0.02, 0.01 / math.sqrt(3), 1.5))
    assert [found["fixed", p].mean for p in TASK.grid] == pytest.approx([0.2, 0, 0.1])


def test_no_seed_and_no_rate_of_the_grid_is_left_out():
    partial, diverged = rows("late", 0.2, [0.1, 0.1]), rows("concrete", 0.1, [0.1, math.inf, 0.1])
    found = regrets(pd.DataFrame(grid() + partial + diverged), TASK, "mc")
    assert ("late", 0.2) not in found
    assert found["concrete", 0.1].mean == math.inf
    assert regrets(pd.DataFrame(grid()[:-1] + diverged), TASK, "mc") == {}


def test_with_dropout_off_only_the_baselines_have_the_better_checkpoint():
    table = [
        *grid("mean", "mean"),
        *grid("mean", "mc")[:6],
        *rows("fixed", 0.5, [1.0, 1.0, 1.0], "mean", "mc"),
        *rows(HELDOUT, 0.1, [1.0, 1.0, 1.0], "mean", "mc"),
        *rows(HELDOUT, 0.1, [1.05, 1.05, 1.05], "mean", "mean"),
    ]
    found = regrets(pd.DataFrame(table), TASK, "mean")
    assert found["fixed", 0.1].mean == pytest.approx(0.1)
    assert found[HELDOUT, 0.1] == pytest.approx((0.05, 0, 2))


def test_the_table_gives_the_mean_and_the_worst_and_marks_development_tasks():
    tasks = {"a": TASK, "b": replace(TASK, is_development=False)}
    found = {
        "a": pd.DataFrame(grid() + rows("late", 0.2, [1.01, 1.11, 1.21])),
        "b": pd.DataFrame(grid() + rows("late", 0.2, [1.05, 1.15, 1.25], passes=200)),
    }
    methods, _, grids = tables(found, tasks, "mc")
    header, _, *lines = (line[2:-2].split(" | ") for line in methods.splitlines())
    assert {line[0]: line[header.index("late")] for line in lines} == {
        "a*": "0.010 ± 0.000",
        "b": "0.050 ± 0.000",
        "**Mean**": "0.030",
        "**Mean without the starred**": "0.050",
        "**Worst**": "0.050",
        "**Most compute**": "2.0",
    }
    assert {line[header.index("search")] for line in lines} == {""}
    assert lines[0][header.index("Best rate")] == "0.1"
    assert "| b | 0: 0.200, 0.1: 0.000, 0.5: 0.100 |" in grids


def test_the_other_starts_have_a_table_with_the_spread_of_the_odds():
    low = rows(HELDOUT, 0.02, [1.01, 1.11, 1.21], rates="0.2")
    high = rows(HELDOUT, 0.6, [1.03, 1.13, 1.23], rates="0.5")
    _, starts, _ = tables({"a": pd.DataFrame(grid() + low + high)}, {"a": TASK}, "mc")
    assert "| a* | 0.010 ± 0.000 | 0.030 ± 0.000 | 4.0 |" in starts


def test_the_spread_of_odds_passes_over_small_rates():
    starts = rows(HELDOUT, 0.02, [1], rates="0.2 0.001") + rows(HELDOUT, 0.6, [1], rates="0.5 0.09")
    assert odds_spread(pd.DataFrame(starts), "mc") == pytest.approx(4)


def test_the_spread_of_odds_waits_for_the_other_starts():
    usual = rows(HELDOUT, 0.1, [1, 1, 1], rates="0.2")
    assert odds_spread(pd.DataFrame(usual), "mc") is None


def test_merged_rows_replace_only_their_own(tmp_path):
    results.merge(path := tmp_path / "task.csv", rows("late", 0.2, [1.0, math.inf], rates="0.2"))
    results.merge(path, rows("late", 0.2, [3.0]))
    assert list(results.read(path).test_nll) == [3, math.inf]
    assert results.seeds_done(path, Contender("late", 0.2), "mc") == {0, 1}


@pytest.mark.parametrize(
    ("method", "again"), [("fixed", [1]), ("search", [0, 1]), (HELDOUT, [0, 1])]
)
def test_a_seed_trains_again_only_if_its_first_training_cannot_serve(method, again):
    asked = {}

    def train(contender, inference, seeds):
        asked[inference] = seeds
        return [Outcome(seed, 1, is_best_with_dropout_off=seed == 0) for seed in seeds]

    found = list(measure(train, Contender(method, 0.1), "mean", [0, 1]))
    assert asked["mean"] == again
    assert sorted(row.seed for row in found if row.checkpoint == "mean") == [0, 1]


def test_a_reused_training_scores_as_one_for_mean_inference_would(tmp_path):
    studies, fixed = Studies(TASK, tmp_path, tmp_path, ["train.lr=0.05"]), Contender("fixed", 0.3)
    first, second = (studies.train(fixed, kind, range(6)) for kind in ("mc", "mean"))
    assert {outcome.is_best_with_dropout_off for outcome in first} == {True, False}
    for sampled, mean in zip(first, second, strict=True):
        assert sampled.is_best_with_dropout_off == (sampled.step == mean.step)
        assert sampled.is_best_with_dropout_off == (sampled.scaled_nll == mean.scaled_nll)


@pytest.mark.slow
def test_the_command_trains_each_fit_once_and_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(TASKS, "airfoil", replace(TASK, other_starts_under=()))
    trained, real_fit = [], fitting.fit

    def counting_fit(setup, specs, *arguments, **options):
        trained.extend((setup.network.settings.inference, spec.rule) for spec in specs)
        return real_fit(setup, specs, *arguments, **options)

    monkeypatch.setattr(fitting, "fit", counting_fit)
    command = ["run", "--tasks", "airfoil", "--out", str(tmp_path), "--results", str(tmp_path)]
    main(command)
    assert (trained.count(("mc", "late")), trained.count(("mean", "off"))) == (3, 0)
    printed = capsys.readouterr().out
    for label in ("guess 0.1", "guess 0.5", "search", "late", "concrete", HELDOUT):
        assert printed.count(f" | {label} |") == 2
    regrets_printed = [line.count("±") for line in printed.splitlines() if "±" in line]
    assert regrets_printed == [6, 6]  # Two guesses and four methods, for each kind of inference.
    first = (tmp_path / "airfoil.csv").read_text()
    trained.clear()
    main([*command, "--methods", "late", HELDOUT])
    assert (trained, (tmp_path / "airfoil.csv").read_text()) == ([], first)
    main([*command, "--methods", HELDOUT, "--redo"])
    assert trained == [("mc", "heldout")] * 3 + [("mean", "heldout")] * 3 + [("mean", "fixed")] * 3
    assert len(StudyFolder(tmp_path / "airfoil/search-0.2-mc").finished_runs()[0].trials) == 8


def test_half_of_the_tasks_are_held_out_and_each_grid_has_the_guesses():
    assert sum(task.is_development for task in TASKS.values()) == len(TASKS) / 2
    for task in TASKS.values():
        assert {0, *GUESSES} < set(task.grid)
        assert len(task.grid) >= 5
        assert len(task.seeds) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in TASKS if TASKS[name].study])
def test_each_study_trains_for_a_few_steps_without_its_test_rows(name, tmp_path):
    if name in ("small-encoder", "text"):
        pytest.importorskip("transformers")
    brief = ["train.steps=2", "train.batch_size=4", "validation.checks=1", "validation.rows=8"]
    studies = Studies(TASKS[name], data_with(NEEDS[name]), tmp_path, brief)
    settings = studies.settings(Contender(HELDOUT, 0.1), "mc", [100])
    (load,) = studies.prepare(HELDOUT, settings, tmp_path / "study").loads
    ((fit, _),) = fitting.fit(load.planned.setup, [FitSpec(100, "heldout", Given(0.1))])
    assert (fit.status, fit.steps) == ("ok", 2)
    assert math.isfinite(fit.validation_nll)


def test_the_gcn_is_the_dense_formula():
    graph = read_cora(data_with("cora"))
    features, links = torch.zeros(2708, 1433), torch.eye(2708)
    for node, words in enumerate(pd.read_csv(DATA / "cora/nodes.csv").words):
        features[node, list(map(int, words.split()))] = 1
    source, target = torch.tensor(pd.read_csv(DATA / "cora/edges.csv").to_numpy()).T
    links[source, target] = links[target, source] = 1
    links /= links.sum(0).outer(links.sum(0)).sqrt()
    model = Gcn(graph, 0.5).eval()
    expected = links @ model.second((links @ (features @ model.first.weight)).relu())
    torch.testing.assert_close(model(graph.x), expected)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fixed", "search", "late", "concrete", HELDOUT])
def test_cora_trains_for_a_few_steps(method):
    cora = Cora(read_cora(data_with("cora")), steps=5)
    (outcome,) = cora.train(Contender(method, 0.3), "mean", [100])
    assert max(outcome.sampled_nll, outcome.scaled_nll) < math.log(7)
    assert (outcome.rates == [0.3, 0.3]) == (method in ("fixed", "late"))
    heldout_steps, second_training = 1 * 4 * 3, 16
    extra = {"search": 7 * 16, HELDOUT: heldout_steps + second_training}
    assert outcome.passes == 5 * 3 + 1 + extra.get(method, 0)


def test_missing_cora_says_what_to_do(tmp_path):
    with pytest.raises(InputError, match="how to write nodes"):
        read_cora(tmp_path)


def test_a_downloaded_airfoil_becomes_the_same_table(tmp_path):
    (tmp_path / "tables").mkdir()
    download = "X0\tX1\tX2\tX3\tX4\tTARGET\n800\t0\t0.3048\t71.3\t0.00266337\t126.201\n"
    (tmp_path / "tables/airfoil_self_noise.dat").write_text(download)
    lines = files.airfoil(tmp_path, tmp_path / "task").read_text().splitlines()
    assert lines == [",".join(files.AIRFOIL_COLUMNS), "800,0,0.3048,71.3,0.00266337,126.201"]


@pytest.mark.slow
def test_stochastic_depth_drops_whole_rows_and_learns_its_rates():
    torch.manual_seed(0)
    x, y = torch.randn(2, 32, 1, 28, 28), torch.randint(10, (2, 32))
    model = convert(VisionTransformer(1, 10), where="in-place", tie=True, example=x[0])
    masks = mc_predict(model.blocks[0].mlp.drop_path, torch.ones(200, 3, 4), 1)[0].flatten(1)
    assert (masks == masks[:, :1]).all()
    assert masks.unique().tolist() == pytest.approx([0, 1 / 0.9])

    # The labels are noise, so an overfitted network gains by any doubt.
    rates = RateOptimizer(model, [(x[1, :8], y[1, :8])], steps=40, every=2, samples=4)
    optimiser = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(40):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[0, :16]), y[0, :16]).backward()
        rates.step()
        optimiser.step()
    assert len(dropout_rates(model)) == 2
    assert max(dropout_rates(model).values()) > 0.3
