"""Saved models behind a real `mlflow models serve`, on loopback."""

import base64
import io
import json
import subprocess
import sys
from contextlib import contextmanager

import mlflow.models
import numpy as np
import pandas as pd
import pytest
import requests
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import scoring_server
from PIL import Image

from datamodules.core.errors import InputError
from study.predict.command import for_images, for_table
from study.predict.finding import Wanted, find_model
from study.tracking.store import local_client
from tests import examples
from tests.helpers import ROOT, TINY, free_port, mlflow_program, record

pytestmark = pytest.mark.slow

FIXED = Wanted(dataset=None, model=None, method="fixed", seed=None)
FIRST_RELEASE_IMAGES = ROOT / "tests/fixtures/format-1/finished/models/510a44258b7dd37a030c5bc5"
SECOND_RELEASE_IMAGES = ROOT / "tests/fixtures/format-2/finished/models/f3bd4a8423579faa2f87eb78"


@contextmanager
def serving(path, cwd):
    """Gives a function that sends a request's body to the model's server."""
    command, port = ("models", "serve", "-m", path, "--env-manager", "local"), free_port()

    def post(body, kind="application/json"):
        address, headers = f"http://127.0.0.1:{port}/invocations", {"Content-Type": kind}
        return requests.post(address, body.encode(), headers=headers, timeout=60)

    with mlflow_program(*command, port=port, cwd=cwd):
        yield post


def predictions(reply):
    assert reply.ok, reply.text
    return pd.DataFrame(reply.json()["predictions"])


@pytest.fixture
def invoke():
    """Answers one request with the server's own code, in this process, which is quicker."""

    def invoke(model, body, kind="application/json"):
        schema = model.metadata.get_input_schema()
        reply = scoring_server.invocations(body, kind, model, schema)
        return json.loads(reply.response)["predictions"]

    return invoke


def houses(folder):
    """Its first rows hold the cells that pandas would misread."""
    frame = examples.houses(100)
    frame.loc[1, "area"] = None
    frame["region"] = np.resize(["NA", "EU", "AS"], 100)
    frame["garden"] = np.resize(["None", "Small", "Large", "Shared"], 100)
    frame["postcode"] = np.resize(["01067", "10115", "04109", "80331", "20095"], 100)
    return frame, {"target": "price"}, []


def pairs(folder):
    examples.bert(folder / "bert")
    frame = examples.review_pairs()
    frame.loc[:2, "first"] = "NA", "None", "01067"
    return frame, {"target": "mood", "text": ["first", "second"]}, [f"models=hf:{folder}/bert"]


def saved_model(folder, example):
    frame, entry, settings = example(folder)
    frame.to_csv(folder / "own.csv", index=False)
    source = {**TINY, "data": {"own": {"table": str(folder / "own.csv"), **entry}}}
    tables, _ = record(folder / "study", "datasets=own", "seeds=1", *settings, source=source)
    (run,) = (run for run in tables.runs if run.arm.method == "fixed")
    return run.model, frame.drop(columns=entry["target"])[:5]


@pytest.mark.parametrize("example", [houses, pairs])
def test_a_served_model_answers_as_predict_does(example, tmp_path):
    path, rows = saved_model(tmp_path, example)
    rows.to_csv(tmp_path / "new.csv", index=False)
    model, _ = find_model(tmp_path / "study", FIXED)
    for_table(model, tmp_path / "new.csv", [], tmp_path / "expected.parquet")

    with serving(path, tmp_path) as post:
        served = predictions(post(f'{{"dataframe_records": {rows.to_json(orient="records")}}}'))
        for table in (rows, rows.rename(columns=str.upper)):
            as_csv = predictions(post(table.to_csv(index=False), "text/csv"))
            pd.testing.assert_frame_equal(as_csv, served)
        for_example = predictions(post((path / "serving_input_example.json").read_text()))
    expected = pd.read_parquet(tmp_path / "expected.parquet").drop(columns="row")
    pd.testing.assert_frame_equal(served, expected, check_dtype=False, rtol=1e-5)
    outputs = mlflow.models.Model.load(path).signature.outputs
    assert list(for_example) == outputs.required_input_names()


@pytest.mark.filterwarnings("ignore:Missing values")
def test_a_registered_model_loads_by_its_name(tmp_path, monkeypatch):
    path, rows = saved_model(tmp_path, houses)
    with local_client(tmp_path) as client:
        client.create_registered_model("prices")
        client.create_model_version("prices", path.as_uri())
        monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
        registered = mlflow.pyfunc.load_model("models:/prices/1")
    assert registered.metadata.signature.inputs.input_names() == list(rows)
    expected = mlflow.pyfunc.load_model(str(path)).predict(rows)
    pd.testing.assert_frame_equal(registered.predict(rows.rename(columns=str.upper)), expected)


@pytest.mark.filterwarnings("ignore:Missing values")
def test_csv_means_what_json_does_without_a_signature_too(tmp_path, invoke):
    """The models of the first release have none."""
    path, rows = saved_model(tmp_path, houses)
    described = mlflow.models.Model.load(path)
    described.signature = None
    described.save(path / "MLmodel")
    model = mlflow.pyfunc.load_model(str(path))
    as_json = invoke(model, f'{{"dataframe_records": {rows.to_json(orient="records")}}}')
    assert invoke(model, rows.to_csv(index=False), "text/csv") == as_json


@pytest.mark.filterwarnings("ignore:Missing values")
def test_columns_in_a_dict_match_by_name_and_an_absent_one_is_refused(tmp_path, invoke):
    path, rows = saved_model(tmp_path, houses)
    model, rows = mlflow.pyfunc.load_model(str(path)), rows.dropna()
    expected = invoke(model, rows.to_csv(index=False), "text/csv")
    for key, orient in (("inputs", "list"), ("instances", "records")):
        assert invoke(model, json.dumps({key: rows.to_dict(orient)})) == expected
    shouted = rows.rename(columns=str.upper)
    for orient in ("list", "records"):
        assert model.predict(shouted.to_dict(orient)).to_dict("records") == expected
    with pytest.raises(MlflowException, match="Unknown column 'area'"):
        invoke(model, json.dumps({"inputs": rows.drop(columns="area").to_dict("list")}))


def test_repeated_markers_of_missing_values_add_up(tmp_path):
    path, rows = saved_model(tmp_path, houses)
    rows[:2].assign(area=["ask", "later"]).to_csv(tmp_path / "new.csv", index=False)
    settings = "missing=ask", "missing=later"
    notes = for_table(
        find_model(path, FIXED)[0], tmp_path / "new.csv", settings, tmp_path / "p.csv"
    )
    assert any("area (2 rows)" in note for note in notes)


def bodies_for(value, column):
    """The same input in each format that the server reads."""
    yield f"{column}\n{value}\n", "text/csv"
    for body in (
        {"dataframe_split": {"columns": [column], "data": [[value]]}},
        {"dataframe_records": [{column: value}]},
        {"instances": [{column: value}]},
        {"inputs": {column: [value]}},
        {"inputs": [value]},
        {"instances": [value]},
    ):
        yield json.dumps(body), "application/json"


def in_base64(path):
    return base64.b64encode(path.read_bytes()).decode()


def test_a_served_model_of_a_release_takes_bytes_and_opens_no_path(tmp_path):
    image = examples.pets(tmp_path / "pets") / "cat/0.png"
    expected = mlflow.pyfunc.load_model(str(SECOND_RELEASE_IMAGES)).predict([str(image)])
    with serving(SECOND_RELEASE_IMAGES, tmp_path) as post:
        for body in bodies_for(in_base64(image), "path"):
            pd.testing.assert_frame_equal(predictions(post(*body)), expected, check_dtype=False)
        for path in (str(image), "pets/cat/0.png"):
            for body in bodies_for(path, "path"):
                reply = post(*body)
                assert reply.status_code == 400
                assert "A served model opens no paths" in reply.text


@pytest.fixture(scope="module")
def pets_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pets")
    source = {**TINY, "data": {"own": {"folder": str(examples.pets(folder / "pets"))}}}
    settings = "datasets=own", "seeds=1", "train.steps=4", "model.width=8"
    return record(folder / "study", *settings, source=source)[0].runs[0].model


@pytest.mark.parametrize("release", ["first", "this"])
def test_paths_work_in_the_callers_own_process_alone(release, pets_model, tmp_path, invoke):
    image = examples.pets(tmp_path / "pets") / "dog/0.png"
    model = mlflow.pyfunc.load_model(str(pets_model if release == "this" else FIRST_RELEASE_IMAGES))

    def as_served(data):
        scoring_server.predictions_to_json(model.predict(data), text := io.StringIO())
        return json.loads(text.getvalue())["predictions"]

    expected = as_served([image])
    for data in ([str(image)], pd.DataFrame({"path": [image]}), [image.read_bytes()]):
        assert as_served(data) == expected
    for body in bodies_for(in_base64(image), "image"):
        assert invoke(model, *body) == expected
    for column in ("image", "path"):
        odd = [{column: str(image)}, [str(image)], {"inputs": str(image)}]
        odd += [{key: [[str(image)]]} for key in ("inputs", "instances")]
        odd += [{key: [str(image), {column: str(image)}]} for key in ("inputs", "instances")]
        bodies = [*bodies_for(str(image), column), *((json.dumps(body),) for body in odd)]
        for body in bodies:
            with pytest.raises(MlflowException):
                invoke(model, *body)


def test_a_path_in_a_dataframe_is_opened_only_as_a_path_object(pets_model, tmp_path):
    """So a server of the user's own, which builds one from a request, opens none either."""
    model = mlflow.pyfunc.load_model(str(pets_model))
    image = examples.pets(tmp_path / "pets") / "dog/0.png"
    for data in (pd.DataFrame({"path": [str(image)]}), np.array([str(image)]), {"a": [str(image)]}):
        with pytest.raises(InputError, match="opens no paths"):
            model.predict(data)


_WITHOUT_THE_REPLACEMENTS = """
import io, sys
import mlflow.pyfunc, pandas as pd, pytest
from mlflow.pyfunc import scoring_server
from study.predict import pyfunc

pyfunc.leave_inputs_to_the_model = lambda loader: None
table, images = (mlflow.pyfunc.load_model(path) for path in sys.argv[1:3])
as_text = pd.read_csv(sys.argv[3], dtype=str, keep_default_na=False)
for model, data in ((table, as_text), (images, ["cat.png"])):
    with pytest.raises(mlflow.MlflowException, match="Failed to enforce schema"):
        model.predict(data)

for schema, csv, json in (
    (table.metadata.get_input_schema(), "region\\nNA\\nEU", [{"region": None}, {"region": "EU"}]),
    (None, "postcode\\n01067", [{"postcode": 1067}]),
):
    pd.testing.assert_frame_equal(
        scoring_server.parse_csv_input(io.StringIO(csv), schema),
        scoring_server.infer_and_parse_data({"dataframe_records": json}, schema),
        check_dtype=False,
    )
"""


def test_mlflow_still_needs_both_replacements(tmp_path):
    """If this fails, MLflow has changed, and `leave_inputs_to_the_model` may be able to do less."""
    path, _ = saved_model(tmp_path, houses)
    arguments = path, SECOND_RELEASE_IMAGES, tmp_path / "own.csv"
    subprocess.run([sys.executable, "-c", _WITHOUT_THE_REPLACEMENTS, *arguments], check=True)


def test_further_pages_and_bands_are_not_lost_without_a_word(pets_model, tmp_path):
    first, second = Image.new("RGB", (16, 16), "red"), Image.new("RGB", (16, 16), "blue")
    first.save(stack := tmp_path / "stack.tif", save_all=True, append_images=[second])
    first.save(single := tmp_path / "single.tif")
    Image.new("RGBA", (16, 16), (9, 9, 9, 99)).save(infrared := tmp_path / "infrared.tif")
    model, _ = find_model(pets_model, Wanted(None, None, None, None))
    for path, message in ((stack, "has 2 pages"), (infrared, "has 4 bands")):
        with pytest.raises(InputError, match=message):
            for_images(model, path, tmp_path / "refused.csv")
        with pytest.raises(InputError, match=message):
            mlflow.pyfunc.load_model(str(pets_model)).predict([path.read_bytes()])

    for path in (stack, single):
        for_images(model, path, path.with_suffix(".csv"), ["pages=first"])
    rows = (pd.read_csv(path.with_suffix(".csv")).drop(columns="file") for path in (stack, single))
    pd.testing.assert_frame_equal(*rows)


def test_an_image_models_example_can_be_sent_as_it_is(pets_model, invoke):
    example = (pets_model / "serving_input_example.json").read_text()
    (row,) = invoke(mlflow.pyfunc.load_model(str(pets_model)), example)
    assert row["probability_cat"] + row["probability_dog"] == pytest.approx(1)


@pytest.mark.parametrize("kind", ["EPS", "cut PNG"])
def test_bytes_that_are_no_usual_image_are_refused_by_their_place(kind, pets_model):
    picture = Image.effect_noise((40, 40), 50)
    picture.save(good := io.BytesIO(), "PNG")
    picture.save(postscript := io.BytesIO(), "EPS")
    bad = postscript.getvalue() if kind == "EPS" else good.getvalue()[:200]
    with pytest.raises(InputError, match=r"Input 2 is not an image|the image input 2: .*truncated"):
        mlflow.pyfunc.load_model(str(pets_model)).predict([good.getvalue(), bad])
