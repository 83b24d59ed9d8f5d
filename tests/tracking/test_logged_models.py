"""The model to deploy under MLflow's Models, and in its registry."""

import os
import shutil

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

from study import load_model, run_study
from study.commands import running
from study.store.folder import StudyFolder
from study.tracking.store import local_client
from tests.helpers import TINY, record

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())


def models(client):
    return client.search_logged_models([client.get_experiment_by_name("study").experiment_id])


def assert_predicts_as(address, folder):
    served = mlflow.pyfunc.load_model(address)
    names = served.metadata.signature.inputs.input_names()
    rows = pd.DataFrame(np.random.default_rng(0).normal(0, 0.02, (5, len(names))), columns=names)
    pd.testing.assert_frame_equal(served.predict(rows), load_model(folder).predict(rows))


def test_it_loads_by_id_and_by_name_after_a_rerun_and_a_move(tmp_path):
    run_study(TINY, out=tmp_path / "before", workers=0)
    folder = shutil.move(tmp_path / "before", tmp_path / "after")
    run_study(folder, workers=0)
    with local_client(folder) as client:
        os.environ["MLFLOW_TRACKING_URI"] = client.tracking_uri
        (model,) = models(client)
        assert (model.name, len(client.search_model_versions())) == ("diabetes-fixed", 1)
        assert_predicts_as(f"models:/{model.model_id}", folder)
        assert_predicts_as("models:/diabetes@recommended", folder)
    score = pd.read_csv(folder / "verdicts.csv").recommended_score[0]
    logged = {metric.key: metric.value for metric in model.metrics}
    assert logged == pytest.approx({"recommended_score": score, "seeds": 2})


def test_a_new_model_takes_the_alias_and_the_earlier_one_still_loads(finished, copy):
    run_study(copy, ["seeds=3"], workers=0)
    with local_client(copy) as client:
        os.environ["MLFLOW_TRACKING_URI"] = client.tracking_uri
        earlier, _ = sorted(found := models(client), key=lambda model: model.creation_timestamp)
        assert [model.model_id for model in found if model.tags["recommended"] == "false"] == [
            earlier.model_id
        ]
        assert_predicts_as("models:/diabetes@recommended", copy)
        assert_predicts_as("models:/diabetes/1", finished)
        assert_predicts_as(f"models:/{earlier.model_id}", finished)


def test_a_refused_upload_is_completed_in_the_same_model(tmp_path, monkeypatch, capsys):
    def refuse(*_):
        raise OSError("quota exceeded")

    record(tmp_path, "seeds=1")
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "log_model_artifacts", refuse)
        running.refresh_mlflow(StudyFolder(tmp_path))
    assert "quota exceeded" in " ".join(capsys.readouterr().out.split())
    running.refresh_mlflow(StudyFolder(tmp_path))
    with local_client(tmp_path) as client:
        (model,) = models(client)
        assert_predicts_as(model.artifact_location, tmp_path)


def test_neither_a_users_registered_model_nor_another_registry_is_touched(tmp_path):
    os.environ["MLFLOW_REGISTRY_URI"] = f"sqlite:///{tmp_path}/other.db"
    record(folder := tmp_path / "study", "seeds=1")
    with local_client(folder) as client:
        client.create_registered_model("diabetes")
    running.refresh_mlflow(StudyFolder(folder))
    with local_client(folder) as client:
        assert (len(models(client)), client.search_model_versions()) == (1, [])
    assert not (tmp_path / "other.db").exists()


def test_a_teams_store_gets_each_folders_model_and_no_registration(tmp_path):
    (tmp_path / "team").mkdir()
    with local_client(tmp_path / "team") as client:
        for name in ("first", "second", "first"):
            run_study(
                TINY, ["seeds=1"], tmp_path / name, workers=0, tracking_uri=client.tracking_uri
            )
        assert [model.tags["recommended"] for model in models(client)] == ["true", "true"]
        assert client.search_registered_models() == []
