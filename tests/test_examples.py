"""Each script in examples/ runs as a user would run it, and so does the notebook."""

import json
import os
import re
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from study import load_results, load_verdicts
from tests.helpers import ROOT

EXAMPLES = ROOT / "examples"
NOTEBOOK = EXAMPLES / "explore_a_study.ipynb"


@pytest.fixture
def run(tmp_path):
    """Runs a script in an empty folder, and returns what it printed."""

    def run_script(name):
        done = subprocess.run(
            [sys.executable, EXAMPLES / name], cwd=tmp_path, capture_output=True, text=True
        )
        print(done.stdout, done.stderr)  # pytest shows it if the test fails.
        assert done.returncode == 0
        return done.stdout

    return run_script


def number_after(words, printed):
    return float(re.search(rf"{words} ([\d.]+)", printed)[1])


def rates_in(printed):
    return {name: float(rate) for name, rate in re.findall(r"Rate of (.+): ([\d.]+)", printed)}


def test_every_example_is_listed_and_tested():
    names = {path.name for path in EXAMPLES.glob("*.*py*") if path.is_file()}
    listed = re.findall(r"\]\((\w+\.(?:py|ipynb))\)", (EXAMPLES / "README.md").read_text())
    tested = re.findall(r'"(\w+\.(?:py|ipynb))"', (ROOT / "tests/test_examples.py").read_text())
    assert names == set(listed) == set(tested)


def test_the_examples_use_only_public_names():
    texts = [path.read_text() for path in EXAMPLES.glob("*.*py*") if path.is_file()]
    modules = re.findall(r"(?:from|import) ((?:study|datamodules)[\w.]*)", "".join(texts))
    assert set(modules) == {"study"}


@pytest.mark.slow
@pytest.mark.parametrize("script", ["plain_loop.py", "graph_network.py"])
def test_learned_rates_rise_and_beat_a_rate_that_is_too_low(script, run):
    printed = run(script)
    fixed = number_after("Fixed rates: test NLL", printed)
    assert number_after("Learned rates: test NLL", printed) < fixed
    assert len(rates_in(printed)) == 2
    assert max(rates_in(printed).values()) > 0.2


@pytest.mark.slow
def test_the_lightning_example_exports_the_rates_that_it_learned(run):
    printed = run("lightning_callback.py")
    assert number_after("Test accuracy:", printed) > 90
    learned = list(rates_in(printed).values())
    exported = [float(rate) for rate in re.findall(r"Dropout(?:2d)?\(p=([^,]+)", printed)]
    assert exported == pytest.approx(learned, abs=0.001)
    assert max(abs(rate - 0.1) for rate in learned) > 0.03


@pytest.mark.slow
def test_the_lora_example_learns_the_task_and_saves_its_rates(run, tmp_path):
    printed = run("trainer_with_lora.py")
    assert number_after("Test accuracy:", printed) > 65
    of_adapters = [rate for name, rate in rates_in(printed).items() if "lora_dropout" in name]
    assert any(rate != 0.1 for rate in of_adapters)
    config = json.loads((tmp_path / "runs/lora/adapter_config.json").read_text())
    assert "lora_dropout.default" in json.dumps(config)


@pytest.mark.slow
def test_the_dataframe_example_recommends_a_method_and_predicts(run, tmp_path):
    printed = run("study_from_dataframe.py")
    assert f"Recommended: {load_verdicts(tmp_path / 'runs/wine').recommended.item()}\n" in printed
    rows = [line.split() for line in printed.splitlines()[-5:]]
    assert sum(predicted == true for _, predicted, *_, true in rows) >= 4
    assert (tmp_path / "runs/wine/report/index.html").is_file()


@pytest.mark.slow
def test_the_example_of_a_method_searches_its_rate_and_beats_a_constant(run, tmp_path):
    printed = run("own_method.py")
    results = load_results(tmp_path / "runs/dropconnect").query("inference == 'mc'")
    means = results.groupby("method")[["nll", "trainings", "epistemic"]].mean()
    own = means.loc["python.dropconnect@search"]
    assert own.nll < means.nll["constant"]
    assert own.trainings == 4
    assert own.epistemic > 0
    assert re.search(rf"python.dropconnect@search +{own.nll:.2f}", printed)


def test_the_notebook_is_committed_without_outputs():
    cells = nbformat.read(NOTEBOOK, as_version=4).cells
    assert {len(cell.outputs) for cell in cells if cell.cell_type == "code"} == {0}


@pytest.mark.slow
def test_the_notebook_shows_a_recommendation_two_figures_and_predictions(tmp_path, monkeypatch):
    for setting in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):  # A user's own kernels must not be found.
        monkeypatch.setenv(setting, os.fspath(tmp_path / "jupyter"))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.data for output in outputs if "data" in output]
    assert "Recommendation" in "".join(output.get("text", "") for output in outputs)
    assert sum("image/png" in data for data in shown) == 2
    assert "probability_malignant" in shown[-1]["text/plain"]
