"""Kept models behind a real `mlflow models serve`, on loopback."""

import mlflow.models
import pandas as pd
import pytest
import requests

from study.predict.command import Wanted, find_model, for_table
from study.tracking.store import local_client
from tests import examples
from tests.helpers import TINY, free_port, mlflow_program, record

FIXED = Wanted(None, None, None, None)._replace(method="fixed")


def houses(folder):
    frame = examples.houses(100)
    frame.loc[1, "area"] = None
    return frame, {"target": "price"}, []


def reviews(folder):
    examples.bert(folder / "bert")
    return examples.reviews(), {"target": "mood", "text": "review"}, [f"models=hf:{folder}/bert"]


def kept_model(folder, example):
    frame, entry, settings = example(folder)
    frame.to_csv(folder / "own.csv", index=False)
    source = {**TINY, "data": {"own": {"table": str(folder / "own.csv"), **entry}}}
    tables, _ = record(folder / "study", "datasets=own", "seeds=1", *settings, source=source)
    (run,) = (run for run in tables.runs if run.arm.method == "fixed")
    return run.model, frame.drop(columns=entry["target"])[:5]


@pytest.mark.parametrize("example", [houses, reviews])
def test_a_served_model_answers_as_predict_does(example, tmp_path):
    path, rows = kept_model(tmp_path, example)
    rows.to_csv(tmp_path / "new.csv", index=False)
    model, _ = find_model(tmp_path / "study", FIXED)
    for_table(model, tmp_path / "new.csv", [], tmp_path / "expected.parquet")

    def ask(body, kind="application/json"):
        address, headers = f"http://127.0.0.1:{port}/invocations", {"Content-Type": kind}
        reply = requests.post(address, body.encode(), headers=headers, timeout=60)
        assert reply.ok, reply.text
        return pd.DataFrame(reply.json()["predictions"])

    command, port = ("models", "serve", "-m", path, "--env-manager", "local"), free_port()
    with mlflow_program(*command, port=port, cwd=tmp_path):
        served = ask(f'{{"dataframe_records": {rows.to_json(orient="records")}}}')
        pd.testing.assert_frame_equal(ask(rows.to_csv(index=False), "text/csv"), served)
        for_example = ask((path / "serving_input_example.json").read_text())
    expected = pd.read_parquet(tmp_path / "expected.parquet").drop(columns="row")
    pd.testing.assert_frame_equal(served, expected, check_dtype=False, rtol=1e-5)
    outputs = mlflow.models.Model.load(path).signature.outputs
    assert list(for_example) == outputs.required_input_names()


@pytest.mark.filterwarnings("ignore:Gaps, filled")
def test_a_registered_model_loads_by_its_name(tmp_path, monkeypatch):
    path, rows = kept_model(tmp_path, houses)
    with local_client(tmp_path) as client:
        client.create_registered_model("prices")
        client.create_model_version("prices", path.as_uri())
        monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
        registered = mlflow.pyfunc.load_model("models:/prices/1")
    assert registered.metadata.signature.inputs.input_names() == list(rows)
    expected = mlflow.pyfunc.load_model(str(path)).predict(rows)
    pd.testing.assert_frame_equal(registered.predict(rows.rename(columns=str.upper)), expected)
