"""A team's server: a real `mlflow server` on loopback."""

import os
from collections import Counter
from contextlib import ExitStack, closing

import pytest
from mlflow import MlflowClient

from datamodules.core.errors import InputError
from study import load_results, run_study
from study.commands import running
from study.scheduling import jobs as work
from study.store.folder import StudyFolder
from study.tracking import mirror
from study.tracking.server import Server
from study.tracking.store import local_client
from study.tracking.ui import UiServer
from tests.helpers import TINY, free_port, record, trial_number, wait_for


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())


@pytest.mark.slow
def test_a_server_that_goes_down_in_mid_study_ends_up_with_every_run(tmp_path, monkeypatch, capsys):
    (team := tmp_path / "team").mkdir()
    with local_client(team):
        port, train = free_port(), work.fit
    uri = f"http://ada:s3cr%21t-word@127.0.0.1:{port}"
    monkeypatch.setattr(mirror, "_RETRY_SECONDS", 0.2)

    def start_server():
        assert server.enter_context(closing(UiServer(team, port))).wait_for_start()

    def runs():
        client = MlflowClient(uri)
        experiment = client.get_experiment_by_name("study")
        return client.search_runs([experiment.experiment_id]) if experiment else []

    def stop_and_restart(setup, requests, saves=None):
        if trial_number(requests[0]) == 1:  # `none` has ended, and `concrete` too.
            wait_for(lambda: len(runs()) >= 2)
            server.close()
        if trial_number(requests[0]) == 2:
            start_server()
        return train(setup, requests, saves)

    with ExitStack() as server:
        start_server()
        monkeypatch.setattr(work, "fit", stop_and_restart)
        settings = ["methods=none,concrete,search", "search.low=0.0001"]  # TPE draws trial 1.
        results = run_study(TINY, settings, tmp_path / "a", workers=0, tracking_uri=uri)
        monkeypatch.setattr(work, "fit", train)
        assert Counter(run.data.tags["kind"] for run in runs()) == {
            "run": 6,
            "trial": 6,
            "summary": 1,
            "mean": 3,
            "study": 1,
            "deployed": 1,
        }
        assert {run.info.status for run in runs()} == {"FINISHED"}
        assert set(results.run_id) < (before := {run.info.run_id for run in runs()})
        assert "model/MLmodel" in {
            own.path for own in MlflowClient(uri).list_artifacts(results.run_id[0], "model")
        }

        record(tmp_path / "b", "methods=none")  # A colleague's study of the same name.
        for name in "ba":
            with running.mirroring(StudyFolder(tmp_path / name), Server.chosen(uri)):
                pass
        assert {run.info.run_id for run in runs()} == before | set(
            load_results(tmp_path / "b").run_id
        )

    os.environ["MLFLOW_TRACKING_URI"] = uri
    assert len(run_study(tmp_path / "a", ["seeds=3"], workers=0)) == 18
    said = "".join(capsys.readouterr())
    assert f"MLflow at http://127.0.0.1:{port} is not up to date" in said
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not [text for text in (said.encode(), *files) if b"t-word" in text]
    assert not (tmp_path / "a/mlflow.db").exists()


@pytest.mark.parametrize(
    ("uri", "address"),
    [
        ("https://ada:hunter%402@mlflow.example/path/", "https://mlflow.example/path"),
        (
            "postgresql+psycopg://db.example/runs?password=hunter@2",
            "postgresql+psycopg://db.example/runs",
        ),
    ],
)
def test_credentials_are_never_shown(uri, address):
    server = Server.chosen(uri)
    assert server.address == address
    assert "hunter" not in repr(server) + server.redacted(f"Failed at {uri} for hunter@2")


@pytest.mark.parametrize(
    "uri",
    [
        "mlruns",
        "file:///mlruns",
        "ada:hunter2@host",
        "http://ada:hunter/2@host",
        "http://a:hunter#2@host",
    ],
)
def test_an_unusable_uri_is_refused_without_being_repeated(uri):
    with pytest.raises(InputError) as refusal:
        Server.chosen(uri)
    assert "hunter" not in str(refusal.value)
