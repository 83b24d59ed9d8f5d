"""A team's database as the tracking URI, with no server to choose a place for artifacts."""

import os
from pathlib import Path

import pytest
from mlflow import MlflowClient

from datamodules.core.errors import InputError
from study import run_study
from study.commands import running
from study.store.folder import StudyFolder
from study.tracking.server import Server
from tests.helpers import TINY, record


@pytest.fixture(autouse=True)
def _in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    (tmp_path / "cwd").mkdir()
    (tmp_path / "team").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")


def send(folder, uri, artifacts=None):
    with running.mirroring(StudyFolder(folder), Server.chosen(uri, artifacts)):
        pass


@pytest.mark.slow
def test_artifacts_go_beside_the_database(tmp_path):
    uri = f"sqlite:///{tmp_path}/team/team.db"
    record(tmp_path / "study", "seeds=1")
    send(tmp_path / "study", uri)
    (card,) = tmp_path.glob("team/mlartifacts/*/artifacts/model/model.json")
    assert MlflowClient(uri).list_artifacts(card.parents[2].name, "model")
    assert list(Path.cwd().iterdir()) == []


@pytest.mark.slow
def test_artifacts_go_where_the_user_says_and_cannot_move_later(tmp_path, capsys):
    uri, study = f"sqlite:///{tmp_path}/team/team.db", tmp_path / "study"
    run_study(TINY, ["seeds=1"], study, workers=0, tracking_uri=uri, artifact_root="../our files")
    assert len(list(tmp_path.glob("our files/*/artifacts/model/model.json"))) == 1
    assert not (tmp_path / "team/mlartifacts").exists()

    send(study, uri, tmp_path / "our files")
    assert "already keeps" not in capsys.readouterr().out
    send(study, uri, tmp_path / "elsewhere")
    assert "already keeps its artifacts" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("uri", "artifacts", "expected"),
    [
        ("sqlite:///team.db", None, "{tmp}/cwd/mlartifacts"),
        ("sqlite:///../team/team.db?timeout=60", None, "{tmp}/team/mlartifacts"),
        ("postgresql+psycopg://db.example/runs", None, "{tmp}/study/mlartifacts"),
        ("postgresql://db.example/runs", "s3://bucket/runs", "s3://bucket/runs"),
        ("https://mlflow.example", None, None),
    ],
)
def test_the_place_for_each_kind_of_uri(uri, artifacts, expected, tmp_path):
    found = Server.chosen(uri, artifacts).artifact_location(tmp_path / "study")
    assert found == (expected and expected.format(tmp=tmp_path.as_uri()))


def test_a_place_for_artifacts_needs_a_tracking_uri():
    with pytest.raises(InputError, match="needs --tracking-uri"):
        Server.chosen(None, "files")
