"""The program as a user starts it."""

import errno
import importlib.metadata
import os
import re
import signal
import subprocess
import sys

import mlflow.pyfunc
import pandas as pd
import psutil
import pytest
import yaml

from study import load_results
from study.cli import main
from study.config.keys import as_typed
from study.config.loading import load_study
from study.tracking.store import local_client
from tests.examples import houses
from tests.helpers import ROOT, TINY, alive, launch, record, trained, wait_for

LONG_SEARCH = {**TINY, "methods": ["search", "concrete"], "search.trials": 12, "train.steps": 400}


@pytest.fixture
def call(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, and gives its status and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["run_study.py", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


def widest(text):
    return max(map(len, text.splitlines()))


def study_file(tmp_path, config):
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(config))
    return str(tmp_path / "study.yaml")


def start_and_reach_mid_search(tmp_path, *options):
    """Returns the driver and its workers."""
    driver = launch("run", study_file(tmp_path, LONG_SEARCH), *options, cwd=tmp_path)
    wait_for(lambda: len(list(tmp_path.glob("runs/study/records/*.json"))) >= 5)
    return driver, psutil.Process(driver.pid).children(recursive=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        ("from study import ConcreteDropout, convert, run_study", "lightning mlflow optuna"),
        ("from study.cli import *; app(['list'], standalone_mode=False)", "torch mlflow pandas"),
        ("import study.commands.running, study.report.build", "torch mlflow optuna"),
        ("import study.commands.running", "matplotlib sqlalchemy"),
        ("import study.commands.view_writer", "numpy pydantic"),
        ("import study.commands.ui", "mlflow pandas"),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, heavy):
    check = f"{code}; import sys; sys.exit(sorted(set({heavy.split()}) & set(sys.modules)) or 0)"
    subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=True, capture_output=True)


def test_a_dry_run_counts_the_trainings_and_writes_nothing(call, tmp_path):
    status, out, _ = call("--dry-run", "datasets=diabetes", "seeds=2", "search.trials=4")
    assert status == 0
    assert f"0 to reuse, {2 * (4 + 4 + 3 + 3)} to train" in out  # `fixed` is the first trial.
    assert re.search(r"Estimated time: about \d+ seconds", out)
    assert widest(out) <= 100
    assert not list(tmp_path.iterdir())


def test_version_prints_the_installed_version_and_runs_no_study(call, tmp_path):
    installed = importlib.metadata.version("concrete-dropout-study")
    assert call("--version") == (0, f"concrete-dropout-study {installed}\n", "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", ["list", "run --help"])
def test_help_fits_100_columns_on_a_wide_terminal(arguments, monkeypatch):
    monkeypatch.delenv("TERMINAL_WIDTH", raising=False)  # `main` sets it, also in this process.
    program = launch(*arguments.split(), env=os.environ | {"COLUMNS": "200"})
    out, _ = program.communicate()
    assert (program.returncode, 80 < widest(out) <= 100) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "quik"], "The nearest is 'quick'"),
        (["run", "absent.yaml"], "no study file or folder"),
        (["run", "quick", "methods=serch"], "The nearest is 'search'"),
        (["run", "quick", "--redo", "concret"], "The nearest is 'concrete'"),
        (["run", "--table", "t.csv"], "--target COLUMN"),
        (["run", "t.csv"], "is a table, not a study"),
        (["run", "--workers=1", "--scheduler=tcp://127.0.0.1:1"], "either workers or a scheduler"),
        (["predict", ".", "--out", "p.csv"], "--table FILE or --images DIR"),
        (["report", "."], "not a study folder"),
        (["ui"], "no study in runs"),
    ],
)
def test_bad_input_gets_one_message_and_status_two(call, tmp_path, arguments, message):
    status, out, err = call(*arguments)
    assert (status, out, err.count("Error"), widest(err) <= 100) == (2, "", 1, True)
    assert message in " ".join(err.split())
    assert not list(tmp_path.iterdir())


def test_a_diverged_run_gives_status_one_and_is_shown(call, tmp_path):
    status, out, _ = call("run", study_file(tmp_path, TINY), "train.lr=1e30", "--workers=0")
    assert status == 1
    assert "diabetes, 0 of 2 seeds" in out
    assert "- Diverged, and left out of the means: Fixed rate on diabetes (2 runs)." in out


@pytest.mark.slow
def test_a_table_of_your_own_runs_and_says_how_it_was_read(call, tmp_path):
    houses().to_csv(tmp_path / "=my houses.v2.csv", index=False)
    brief = [f"{key}={as_typed(value)}" for key, value in TINY.items() if key != "datasets"]
    options = "--table", "=my houses.v2.csv", "--target", "Rooms", "task=regression", "--workers=0"
    status, out, _ = call("run", *options, *brief)
    assert status == 0
    assert out.count("80 rows, 3 features. The target 'rooms' is for regression.") == 1
    assert re.search(r"Predict .* predict runs\S+ --table FILE --out FILE", out)
    (folder,) = tmp_path.glob("runs/*")
    assert set(load_results(folder).dataset) == {"=my houses-v2"}
    assert set(pd.read_csv(folder / "results.csv").dataset) == {"'=my houses-v2"}
    with local_client(folder) as client:
        model = client.download_artifacts(load_results(folder).run_id[0], "model")
    assert len(mlflow.pyfunc.load_model(model).predict(houses())) == 80


def test_a_full_disk_gets_one_message_and_loses_nothing(call, tmp_path, monkeypatch):
    record(tmp_path / "out", "methods=none")

    def full(_descriptor):
        if len(list(tmp_path.glob("out/records/*.json"))) > 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        status, _, err = call("run", "out", "methods=none,fixed", "--workers=0")
    assert (status, err.count("Error"), "Traceback" in err) == (1, 1, False)
    assert "Cannot write to out: No space left on device" in err
    assert not list(tmp_path.rglob("*.partial"))
    resumed, jobs = record(tmp_path / "out", "methods=none,fixed")
    assert (trained(jobs), list(resumed.results.status)) == (0, ["ok"] * 8)


@pytest.mark.slow
def test_workers_do_not_outlive_a_killed_driver_and_open_no_port(tmp_path):
    driver, workers = start_and_reach_mid_search(tmp_path, "--workers=1")
    assert not [
        own
        for process in (psutil.Process(driver.pid), *workers)
        for own in process.net_connections()
    ]
    driver.kill()
    wait_for(lambda: not alive(workers), 30)
    driver.communicate()
    assert set(load_results(tmp_path / "runs/study").method) == {"concrete"}


@pytest.mark.slow
@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 1), (signal.SIGTERM, 0)])
def test_a_signal_stops_everything_with_its_status(tmp_path, number, workers):
    driver, children = start_and_reach_mid_search(tmp_path, f"--workers={workers}")
    driver.send_signal(number)
    _, err = driver.communicate(timeout=60)
    assert driver.returncode == 128 + number
    assert err.startswith("Stopped.")
    wait_for(lambda: not alive(children), 30)
    assert set(pd.read_csv(tmp_path / "runs/study/results.csv").method) == {"concrete"}


def test_a_signal_that_lands_in_a_finaliser_is_not_lost():
    code = """
import signal, time, weakref
from study import cli

def app(_):
    weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)
    time.sleep(20)

cli.app = app
cli.main()
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 143


@pytest.mark.parametrize(
    "arguments",
    [
        "run --table a.csv --target x --table b.csv",
        "run --table a.csv --target x --target=y",
        "--out a --workers 0 --out b",
        "predict runs/a --out p.csv --table a.csv --table b.csv",
        "predict runs/a --out p.csv --table a.csv --method a --method b",
        "report runs/a --out a --out b",
        "ui --port 5001 --port 5002",
    ],
)
def test_a_second_value_for_an_option_that_takes_one_is_refused(arguments, call):
    status, _, error = call(*arguments.split())
    repeated = arguments.replace("=", " ").split()[-2]
    assert (status, error) == (2, f"Error: {repeated} takes one value, but was given several.\n")


def test_repeated_texts_make_a_pair_and_repeated_models_all_run(call, monkeypatch):
    studies = []

    def prepare(source, overrides, *_):
        studies.append(load_study(source, overrides))
        raise SystemExit

    monkeypatch.setattr("study.commands.preparation.prepare", prepare)
    table = "run", "--table", "pairs.csv", "--target", "y"
    call(*table, "--text", "a", "--text", "b, c", "--model", "hf:one", "--model", "hf:two")
    call(*table, "text=[a, b]")
    assert [study.data["pairs"]["text"] for study in studies] == [["a", "b, c"], ["a", "b"]]
    assert studies[0].models == ["hf:one", "hf:two"]


def test_a_table_gets_rounds_and_two_rivals_unless_it_is_told_otherwise(call, monkeypatch):
    studies = []

    def prepare(source, overrides, *_):
        studies.append(load_study(source, overrides))
        raise SystemExit

    monkeypatch.setattr("study.commands.preparation.prepare", prepare)
    for more in ("", "--model net.py:build", "seeds=2 methods=none", "--text a", "text=a", "quick"):
        call("run", *more.split(), "--table", "t.csv", "--target", "y")
    plain, own_model, typed, *others = studies
    assert (plain.seeds, own_model.seeds, typed.seeds) == ("auto", "auto", [0, 1])
    assert set(plain.methods) == {*load_study({}).methods, "linear", "boosting"}
    assert (own_model.methods, typed.methods) == (["as-is", *plain.methods], ["none"])
    assert [each for each in others if each.seeds == "auto" or "boosting" in each.methods] == []
