"""The one model to deploy: which it is, where it can be loaded from, and what it takes."""

import json
import shutil

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from datamodules.core.errors import InputError
from study import load_model, load_results, run_study
from study.analysis.problem import problems
from study.analysis.recommendation import recommend
from study.analysis.selection import Selection
from study.commands.deploying import deploy
from study.predict.command import for_images, for_table
from study.predict.finding import Wanted, find_model
from study.predict.inputs import as_frame
from study.store.folder import StudyFolder
from study.tracking.store import local_client
from tests import examples
from tests.helpers import ROOT, TINY, mlflow_runs, record
from tests.predict.test_serving import predictions, serving

ANY = Wanted(None, None, None, None)


def config(**entry):
    return {**TINY, "data": {"own": entry}, "datasets": "own"}


def deployed(folder):
    return deploy(Selection([StudyFolder(folder)]), folder)


def written(folder, path):
    """Return what the command writes for a table."""
    for_table(find_model(folder, ANY)[0], path, [], out := path.with_name("written.parquet"))
    return pd.read_parquet(out)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The networks hardly train, so the reference `linear` is the method to use."""
    folder, frame = tmp_path_factory.mktemp("deployed"), examples.houses(120)
    frame["garden"] = np.resize(["None", "Small", "Large", "Shared", "None", "Small", "Large"], 120)
    frame["postcode"] = np.resize(["01067", "10115", "04109", "80331", "20095"], 120)
    frame["lift"] = np.resize([True, False, False], 120)
    days = np.random.default_rng(1).integers(0, 700, 120)
    frame["built"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    frame.to_csv(folder / "houses.csv", index=False)
    rows = frame.drop(columns="price")[:9]
    rows.to_csv(folder / "new.csv", index=False)
    settings = ["methods=constant,linear,concrete-heldout", "seeds=3"]
    source = config(table=str(folder / "houses.csv"), target="price")
    run_study(source, settings, folder / "study", workers=0)
    return folder / "study", rows, written(folder / "study", folder / "new.csv")


def test_the_default_is_the_recommended_methods_pool_with_its_quoted_score(study):
    folder, rows, expected = study
    (recommended,) = map(recommend, problems(Selection([StudyFolder(folder)])))
    card = json.loads((folder / "deployed/own/deployed.json").read_text())
    assert (recommended.method, card["method"], len(card["members"])) == ("linear", "linear", 3)
    assert card["score"] == recommended.score
    members = [load_model(folder, method="linear", seed=seed).predict(rows) for seed in range(3)]
    np.testing.assert_allclose(expected.prediction, np.mean([m.prediction for m in members], 0))
    summary = load_model(folder).summary
    assert f"about {recommended.score:.3g}" in summary
    assert "an ensemble that averages the saved models of 3 seeds with different splits" in summary
    assert "likely a little better" in summary
    other = load_model(folder, "own", "concrete-heldout")
    assert "recommended" not in other.summary
    assert not np.allclose(other.predict(rows).prediction, expected.prediction)


@pytest.mark.slow
def test_a_copy_of_the_folder_loads_and_is_served_without_its_study(study, tmp_path):
    folder, rows, expected = study
    copy, expected = shutil.copytree(folder / "deployed/own", tmp_path / "m"), expected.iloc[:, 1:]
    hidden = folder.rename(folder.with_name("hidden"))
    try:
        pd.testing.assert_frame_equal(load_model(copy).predict(rows), expected)
        with serving(copy, tmp_path) as post:
            served = predictions(post(rows.to_csv(index=False), "text/csv"))
    finally:
        hidden.rename(folder)
    pd.testing.assert_frame_equal(served, expected, check_dtype=False)


def test_mlflow_holds_the_same_model(study, tmp_path):
    folder, rows, expected = study
    (run,) = (run for run in mlflow_runs(folder) if run.data.tags["kind"] == "deployed")
    with local_client(folder) as client:
        path = client.download_artifacts(run.info.run_id, "model", str(tmp_path))
    found = mlflow.pyfunc.load_model(path).predict(rows)
    pd.testing.assert_frame_equal(found, expected.drop(columns="row"))


FORMS = {
    "typed": lambda rows, path: rows,
    "read by pandas": lambda rows, path: pd.read_csv(path),
    "read as text": lambda rows, path: pd.read_csv(path, dtype=str, keep_default_na=False),
    "nullable types": lambda rows, path: pd.read_csv(path).convert_dtypes(),
    "Arrow types": lambda rows, path: pd.read_csv(path, dtype_backend="pyarrow"),
    "categories": lambda rows, path: rows.astype({"town": "category", "rooms": "category"}),
    "dates": lambda rows, path: rows.assign(built=rows.built.dt.date),
    "reordered": lambda rows, path: rows.iloc[:, ::-1].rename(columns=str.upper),
    "a column as index": lambda rows, path: rows.set_index("town"),
    "an index that is a column too": lambda rows, path: rows.set_index("town", drop=False),
    "array": lambda rows, path: rows.to_numpy(),
    "unnamed columns": lambda rows, path: pd.DataFrame(rows.to_numpy()),
    "records": lambda rows, path: rows.to_dict("records"),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Missing values in garden count as its label 'None'")
@pytest.mark.parametrize("form", FORMS)
def test_data_in_memory_gives_what_its_file_gives(form, study):
    folder, rows, expected = study
    found = load_model(folder).predict(data := FORMS[form](rows, folder.with_name("new.csv")))
    if isinstance(data, pd.DataFrame):
        assert found.index.equals(data.index)
    pd.testing.assert_frame_equal(found.reset_index(drop=True), expected.drop(columns="row"))


def test_a_path_and_a_single_row_give_the_commands_rows(study):
    folder, rows, expected = study
    model = load_model(str(folder))
    pd.testing.assert_frame_equal(model.predict(folder.with_name("new.csv")), expected)
    pd.testing.assert_frame_equal(model.predict(rows.loc[4]), expected.iloc[[4], 1:])


def test_data_that_does_not_suit_the_model_is_refused_with_the_cause(study):
    folder, rows, _ = study
    model = load_model(folder)
    for data, message in (
        (rows.drop(columns="area"), "Unknown column 'area'"),
        (rows[:0], "no rows"),
        (np.zeros((3, 2)), "length of 2, but the model reads these columns: area, town"),
        (np.zeros((3, 2, 2)), "another shape"),
    ):
        with pytest.raises(InputError, match=message):
            model.predict(data)
    with pytest.raises(InputError, match="The nearest is 'linear'"):
        load_model(folder, method="liner")
    with pytest.warns(UserWarning, match="study's own rows, on which the ensemble has trained"):
        model.predict(folder.with_name("houses.csv"))


def test_an_array_may_hold_columns_that_the_study_left_out():
    with pytest.warns(UserWarning, match=r"has 4 columns, and the model reads none after x\[2\]"):
        frame = as_frame(np.array([[5.0, 6.0, 7.0, 8.0]]), ["x[1]", "x[2]"])
    assert list(frame.loc[0, ["x[1]", "x[2]"]]) == [6.0, 7.0]


@pytest.mark.slow
@pytest.mark.parametrize("labels", [[-1, 10], [False, True], [0.5, 2.0], ["01", "02"], ["1", "b"]])
def test_predicted_classes_equal_the_callers_own_labels(labels, tmp_path):
    frame = examples.houses()
    frame["size"] = np.array(labels)[(frame.pop("price") > 300).astype(int)]
    frame.to_parquet(path := tmp_path / "t.parquet")
    record(tmp_path / "out", "methods=linear", source=config(table=str(path), target="size"))
    model = load_model(tmp_path / "out")
    assert list(map(repr, model.classes)) == list(map(repr, labels))
    assert (model.predict(frame[:50]).prediction == frame["size"][:50]).mean() > 0.9


@pytest.mark.slow
def test_the_folder_follows_the_study_and_is_mended(study, tmp_path):
    folder = shutil.copytree(study[0], tmp_path / "study")
    weights = next(folder.glob("deployed/own/members/*/weights.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-8] + b"damaged!")
    with pytest.raises(InputError, match="is damaged"):
        load_model(folder / "deployed/own")
    deployed(folder)
    assert len(load_model(folder / "deployed/own").pool.members) == 3
    (folder / "models" / weights.parent.name / weights.name).unlink()
    deployed(folder)
    assert len(load_model(folder / "deployed/own").pool.members) == 2

    record(folder, "methods=constant,linear", "seeds=12", source=folder)
    deployed(folder)
    assert len(load_model(folder / "deployed/own").pool.members) == 10
    users_copy = shutil.copytree(folder / "deployed/own", folder / "deployed/own-march")
    record(folder, "datasets=diabetes", "keep_models=0", source=folder)
    assert (deployed(folder), list(folder.glob("deployed/*"))) == ({}, [users_copy])
    with pytest.raises(InputError, match=r"keep_models=all --redo \w+"):
        load_model(folder)


def test_a_fixed_split_pools_its_networks_and_keeps_its_test_rows(tmp_path):
    frame = examples.houses(100).assign(sold=pd.date_range("2024-01-01", periods=100))
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    source = config(table=str(path), target="price", time="sold")
    record(tmp_path / "study", "methods=fixed,linear", source=source)
    network, linear = (load_model(tmp_path / "study", method=m) for m in ("fixed", "linear"))
    assert (len(network.pool.members), len(linear.pool.members)) == (2, 1)
    assert list(network.predict(frame).test_row) == [False] * 90 + [True] * 10


def test_a_releases_folder_keeps_its_predictions_until_it_is_run(tmp_path, processor_of_format_2):
    fixtures, orders = ROOT / "tests/fixtures/format-2", examples.orders()
    orders.to_csv(tmp_path / "orders.csv", index=False)
    folder = shutil.copytree(fixtures / "finished", tmp_path / "study")
    path = folder / "config.yaml"
    path.write_text(path.read_text().replace("/example", str(tmp_path)))
    expected, rows = pd.read_csv(fixtures / "predictions/cost-concrete-heldout.csv"), orders[1:5]
    found = load_model(folder, "cost").predict(rows).prediction
    np.testing.assert_allclose(found, expected.prediction[1:], rtol=1e-4)
    assert deployed(folder) == {}

    brief = "datasets=cost", "per_dataset=null", "methods=concrete-heldout", "seeds=2"
    record(folder, *brief, source=folder)
    (model,) = deployed(folder)
    newer = load_model(folder, seed=1).predict(rows).prediction
    np.testing.assert_allclose(load_model(model).predict(rows).prediction, (found + newer) / 2)


def test_images_in_any_form_give_what_their_files_give(tmp_path):
    pets, folder = examples.pets(tmp_path / "pets"), tmp_path / "study"
    record(folder, "model.width=8", "train.steps=5", source=config(folder=str(pets)))
    model = load_model(folder)
    assert (len(model.pool.members), len(load_results(folder).kept_model.unique())) == (1, 2)
    for_images(model.pool, pets / "cat", tmp_path / "p.parquet")
    expected = pd.read_parquet(tmp_path / "p.parquet")
    pd.testing.assert_frame_equal(model.predict(pets / "cat"), expected)

    paths, expected = [pets / "cat" / name for name in expected.file[:2]], expected.iloc[:2, 1:]
    pixels = np.stack([np.asarray(Image.open(path)) for path in paths])
    pictures = [Image.fromarray(each) for each in pixels]
    channels_first = torch.tensor(pixels).permute(0, 3, 1, 2)
    for data in (pixels, channels_first, pictures, [path.read_bytes() for path in paths]):
        pd.testing.assert_frame_equal(model.predict(data), expected)
    pd.testing.assert_frame_equal(model.predict(list(map(str, paths))).iloc[:, 1:], expected)
    for one in (pixels[0], pictures[0]):
        pd.testing.assert_frame_equal(model.predict(one), expected[:1])
    with pytest.raises(InputError, match="as uint8 from 0 to 255"):
        model.predict(pixels / 255)
    with pytest.warns(UserWarning, match="read as 3 grey images. If it is one image"):
        model.predict(channels_first[0])
    pd.testing.assert_frame_equal(model.predict([channels_first[0]]), expected[:1])


@pytest.mark.slow
def test_a_segmentation_gives_the_commands_masks_and_maps(tmp_path):
    roads, folder = examples.roads(tmp_path / "roads"), tmp_path / "study"
    source = config(folder=str(roads / "frames"), masks=str(roads / "masks"), void="#000000")
    record(folder, "seeds=1", "train.steps=4", "train.batch_size=2", source=source)
    model = load_model(*deployed(folder))
    for_images(model.pool, roads / "frames", out := tmp_path / "out")
    assert model.classes == list(pd.read_csv(out / "classes.csv")["class"])
    found = model.predict(roads / "frames")
    assert len(found) == 12
    for each in found:
        name = each["file"].replace(".jpg", ".png")
        np.testing.assert_array_equal(each["mask"], Image.open(out / "mask" / name))
        shares = np.asarray(Image.open(out / "epistemic" / name)) / 65_535
        np.testing.assert_allclose(each["epistemic"], shares * np.log(2), atol=2e-5)
    (of_pixels,) = model.predict(np.asarray(Image.open(roads / "frames" / found[3].pop("file"))))
    np.testing.assert_equal(of_pixels, found[3])


@pytest.mark.slow
def test_texts_in_any_form_give_what_their_file_gives(tmp_path):
    examples.bert(tmp_path / "bert")
    examples.reviews().to_csv(path := tmp_path / "films.csv", index=False)
    source = config(table=str(path), target="mood", text="review")
    record(tmp_path / "study", f"models=hf:{tmp_path}/bert", "train.steps=3", source=source)
    (folder,) = deployed(tmp_path / "study")
    shutil.rmtree(tmp_path / "bert")
    model, texts = load_model(folder), ["good film", "a very bad film", "NA"]
    (frame := pd.DataFrame({"review": texts}, index=[7, 3, 5])).to_csv(path)
    expected = written(folder, path).drop(columns="row")
    assert expected.probability_good.nunique() == 3
    for data in (texts, np.array(texts)):
        pd.testing.assert_frame_equal(model.predict(data), expected)
    for data in (frame, frame.review):
        pd.testing.assert_frame_equal(model.predict(data), expected.set_axis(frame.index))
    with pytest.raises(InputError, match="For one text, pass it in a list"):
        model.predict("good film " * 99)


SUMS = """
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, TensorDataset

def loader(seed):
    x = torch.randn(100, 3, generator=torch.Generator().manual_seed(seed))
    return DataLoader(TensorDataset(x, 1000 + 50 * x.sum(1)))

class Sums(LightningDataModule):
    def train_dataloader(self): return loader(0)
    def val_dataloader(self): return loader(1)
    def test_dataloader(self): return loader(2)
"""


def test_a_datamodules_pool_gives_its_members_recorded_errors_in_the_targets_units(tmp_path):
    (tmp_path / "sums.py").write_text(SUMS)
    folder, source = tmp_path / "study", config(datamodule=f"{tmp_path}/sums.py:Sums")
    tables, _ = record(folder, "methods=none", "train.steps=100", source=source)
    (tmp_path / "sums.py").unlink()
    x = torch.randn(100, 3, generator=torch.Generator().manual_seed(2))
    members = [load_model(folder, seed=seed).predict(x).prediction for seed in (0, 1)]
    errors = [np.sqrt(np.mean((each - (1000 + 50 * x.sum(1)).numpy()) ** 2)) for each in members]
    assert errors == pytest.approx(list(tables.results.query("inference == 'mc'").rmse), rel=1e-3)

    model, frame = load_model(*deployed(folder)), pd.DataFrame(x.numpy(), range(100, 200))
    for data in (x, x.numpy(), x.tolist(), frame):
        np.testing.assert_allclose(model.predict(data).prediction, np.mean(members, 0))
    assert model.predict(frame).index.equals(frame.index)
    for data, message in (
        (x[0], r"shape \(examples, 3\), not \(3,\)"),
        (x[:, :2], r"trained on inputs of shape \(3,\), and fails on \(2,\)"),
        (x.log(), "holds NaN"),
    ):
        with pytest.raises(InputError, match=message):
            model.predict(data)
