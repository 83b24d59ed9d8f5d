"""Two users on a real `mlflow server` with basic auth, on loopback."""

import os
import shutil

import pytest
from mlflow import MlflowClient
from mlflow.server.auth.client import AuthServiceClient

from study import load_results
from study.commands import running
from study.store.folder import StudyFolder
from study.tracking.server import Server
from tests.helpers import free_port, mlflow_program, record

pytestmark = pytest.mark.slow

PASSWORD = "a-password-for-tests"


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("team"), free_port()
    (home / "auth.ini").write_text(
        f"[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///{home}/auth.db\n"
        f"admin_username = admin\nadmin_password = {PASSWORD}\n"
    )
    settings = {
        "MLFLOW_AUTH_CONFIG_PATH": str(home / "auth.ini"),
        "MLFLOW_FLASK_SERVER_SECRET_KEY": PASSWORD,
    }
    command = "server", "--app-name", "basic-auth", "--backend-store-uri", f"sqlite:///{home}/m.db"
    with mlflow_program(*command, port=port, cwd=home, **settings):
        for name in "first", "second":
            AuthServiceClient(uri(port, "admin")).create_user(name, PASSWORD)
        yield port


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())


def uri(port, user, password=PASSWORD):
    return f"http://{user}:{password}@127.0.0.1:{port}"


def send(folder, address, *settings, **options):
    """As little as can be, since the server hashes the password for every request."""
    record(folder, "methods=constant", "seeds=1", "keep_models=0", *settings, **options)
    with running.mirroring(StudyFolder(folder), Server.chosen(address)):
        pass
    return set(load_results(folder).run_id)


def run_ids(port, experiment):
    client = MlflowClient(uri(port, "admin"))
    found = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return {run.info.run_id for run in found}


def test_a_second_user_is_told_how_to_get_an_experiment(port, tmp_path, capsys):
    first = send(tmp_path / "first", uri(port, "first"))
    send(tmp_path / "second", uri(port, "second"))
    said = " ".join(capsys.readouterr().out.split())
    assert "may be another user's. Choose your own with experiment=NAME" in said
    second = send(tmp_path / "second", uri(port, "second"), "experiment=mine")
    assert (run_ids(port, "study"), run_ids(port, "mine")) == (first, second)
    assert len(first | second) == 2


def test_a_wrong_password_is_named_as_the_cause(port, tmp_path, capsys):
    send(tmp_path, uri(port, "first", "mistyped"))
    assert "wants a valid login" in " ".join(capsys.readouterr().out.split())


def test_a_deleted_experiment_stays_deleted(port, tmp_path, capsys):
    client = MlflowClient(uri(port, "first"))
    client.delete_experiment(number := client.create_experiment("gone"))
    send(tmp_path, uri(port, "first"), "experiment=gone")
    assert f":{port} mlflow experiments restore -x {number}" in " ".join(
        capsys.readouterr().out.split()
    )
    assert client.get_experiment(number).lifecycle_stage == "deleted"


def test_a_copied_folder_adds_runs_and_a_moved_one_keeps_its_own(port, tmp_path):
    address = uri(port, "first")
    original = send(tmp_path / "original", address, "experiment=shared")
    copy = shutil.copytree(tmp_path / "original", tmp_path / "copy")
    copied = send(copy, address, source=copy, redo=["constant"])
    moved = (tmp_path / "original").rename(tmp_path / "moved")
    assert send(moved, address, source=moved) == original
    assert run_ids(port, "shared") == original | copied
    assert len(original | copied) == 2


def test_a_colleague_who_may_edit_but_not_delete_can_replace_runs(port, tmp_path, capsys):
    number = MlflowClient(uri(port, "first")).create_experiment("joint")
    AuthServiceClient(uri(port, "admin")).grant_user_permission(
        "second", "experiment", number, "EDIT"
    )
    (old,) = send(tmp_path, uri(port, "second"), "experiment=joint")
    (new,) = send(tmp_path, uri(port, "second"), source=tmp_path, redo=["constant"])
    assert "does not let you" not in capsys.readouterr().out
    runs = MlflowClient(uri(port, "admin")).search_runs([number])
    assert {run.info.run_id: run.data.tags["kind"] for run in runs} == {old: "outdated", new: "run"}
