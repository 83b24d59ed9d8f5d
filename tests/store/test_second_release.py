"""What the second release stored, in format 2, opens whole in every later one.

The folder under fixtures/format-2 was written by commit 0435f61 from `orders` and `pets` of
tests/examples.py, and so were the predictions beside it. It holds a regression under Student-t
noise, a classification of the same table, and a classification of images. The views that can be
rebuilt and the models' lists of packages were left out. The folder `killed` beside it is from a
process that got SIGKILL, and `unbroken.csv` has the scores of the same study without that.
"""

import json
import shutil

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

from datamodules.core.errors import InputError
from datamodules.tables.features import as_input
from study import load_predictions, load_results
from study.analysis.selection import Selection
from study.engines.lightning.module import DropoutModule
from study.predict.command import for_images, for_table
from study.predict.finding import Wanted, find_model
from study.store.cards import read_card
from study.store.folder import StudyFolder
from study.store.predictions import predictions
from study.store.tables import StudyTables
from tests import examples
from tests.helpers import ROOT, record, trained

FIXTURES = ROOT / "tests/fixtures/format-2"
FINISHED = FIXTURES / "finished"
NETWORK = """from torch import nn


def build(i, o):
    return nn.Sequential(nn.Linear(i, 8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, o))
"""


@pytest.fixture
def folder(tmp_path, processor_of_format_2):
    """A copy of the stored folder, beside the files that its config names."""
    examples.orders().to_csv(tmp_path / "orders.csv", index=False)
    examples.pets(tmp_path / "pets")
    copy = shutil.copytree(FINISHED, tmp_path / "finished")
    config = copy / "config.yaml"
    config.write_text(config.read_text().replace("/example", str(tmp_path)))
    return copy


def assert_tables_as_written(folder):
    tables = StudyTables.of(StudyFolder(folder))
    for name in ("results", "dropout", "trials"):
        written = pd.read_csv(FINISHED / f"{name}.csv", dtype={"rates": str})
        written = written.drop(columns=["run_id", "calibration_rmse"], errors="ignore")
        written = written.dropna(axis=1, how="all")
        found = getattr(tables, name)[written.columns].replace("", None)
        pd.testing.assert_frame_equal(found, written, check_dtype=False, rtol=1e-12)


def test_a_folder_gives_the_same_values_and_needs_no_work(folder):
    assert_tables_as_written(folder)
    _, jobs = record(folder, source=folder)
    assert jobs == []
    assert_tables_as_written(folder)
    assert not (folder / "results-of-format-2").exists()


@pytest.mark.slow
def test_results_that_a_run_replaces_are_named_and_stay_whole(folder, capsys):
    """As when this release reads a table differently, no setting brings the old results back."""
    orders = examples.orders()
    orders[1:].to_csv(folder.with_name("orders.csv"), index=False)
    assert trained(record(folder, source=folder)[1]) > 0
    kept = folder / "results-of-format-2"
    said = " ".join(capsys.readouterr().out.split())
    assert f"6, on cost, carrier. Their results and models stay in the study folder {kept}" in said

    record(folder, "test.samples=7", source=folder)
    assert "earlier release" not in capsys.readouterr().out
    assert_tables_as_written(kept)
    pd.testing.assert_frame_equal(load_predictions(kept), load_predictions(FINISHED))
    model, _ = find_model(kept, Wanted("cost", None, "concrete-heldout", None))
    orders.to_csv(folder.with_name("orders.csv"), index=False)
    for_table(model, folder.with_name("orders.csv"), [], out := folder.with_name("out.csv"))
    expected = pd.read_csv(FIXTURES / "predictions/cost-concrete-heldout.csv")
    pd.testing.assert_frame_equal(pd.read_csv(out)[:5], expected, rtol=1e-4, atol=1e-6)


def test_its_stored_predictions_add_up_to_its_stored_scores():
    stored = StudyFolder(FINISHED)
    rows = predictions(stored.finished_runs(), stored.manifest)
    key = ["dataset", "method", "inference"]
    written = pd.read_csv(FINISHED / "results.csv", index_col=key).nll
    assert rows.groupby(key).nll.mean().to_dict() == pytest.approx(written.to_dict(), rel=1e-5)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("predictions/*")), ids=lambda path: path.stem)
def test_a_saved_model_predicts_the_same(path, folder):
    dataset, method = path.stem.split("-", 1)
    model, _ = find_model(folder, Wanted(dataset, None, method, None))
    out = folder.with_name("out.csv")
    if dataset == "pets":
        for_images(model, folder.with_name("pets"), out)
    else:
        for_table(model, folder.with_name("orders.csv"), [], out)
    pd.testing.assert_frame_equal(pd.read_csv(out)[:5], pd.read_csv(path), rtol=1e-4, atol=1e-6)


def test_mlflow_loads_a_saved_model():
    run = load_results(FINISHED).query("dataset == 'cost' and method == 'search'").iloc[0]
    model = mlflow.pyfunc.load_model(str(FINISHED / run.kept_model))
    found = model.predict(examples.orders().drop(columns="cost")).prediction[:5]
    expected = pd.read_csv(FIXTURES / "predictions/cost-search.csv").prediction
    assert list(found) == pytest.approx(list(expected), rel=1e-4)


def test_its_weights_serve_another_number_of_samples(folder):
    """With dropout off, the number of samples changes nothing but Laplace's draws."""
    tables, jobs = record(folder, "test.samples=7", source=folder)
    assert (trained(jobs), set(tables.results.status)) == (0, {"ok"})
    unsampled = "inference == 'mean' and method != 'none+laplace'"
    before = pd.read_csv(FINISHED / "results.csv").query(unsampled)
    assert list(tables.results.query(unsampled).nll) == pytest.approx(list(before.nll), rel=1e-5)


@pytest.mark.slow
def test_a_killed_study_goes_on_from_its_last_step(tmp_path, monkeypatch):
    """It was killed in the eleventh step of a search's first trial, after one finished run."""
    examples.houses().to_csv(tmp_path / "houses.csv", index=False)
    (tmp_path / "net.py").write_text(NETWORK)
    folder = shutil.copytree(FIXTURES / "killed", tmp_path / "killed")
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("/example", str(tmp_path)))
    assert set(load_results(folder).method) == {"concrete-heldout"}

    step, taken = DropoutModule.training_step, []

    def counted(module, batch):
        taken.append(module.steps_done)
        return step(module, batch)

    record(tmp_path / "warm-up", "methods=none", "train.steps=1", source=folder)
    monkeypatch.setattr(DropoutModule, "training_step", counted)
    tables, jobs = record(folder, source=folder)
    assert (trained(jobs), taken[0], len(taken)) == (3, 10, 10 + 2 * 20)
    unbroken = pd.read_csv(FIXTURES / "unbroken.csv")
    assert list(tables.results.nll) == pytest.approx(list(unbroken.nll), rel=1e-2)


def test_it_joins_a_new_folder_on_the_same_data_only(folder, tmp_path):
    """The two formats have different digests for the same table."""
    brief = "datasets=cost", "methods=constant", "per_dataset=null"
    record(tmp_path / "same", *brief, source=folder)
    examples.orders()[1:].to_csv(tmp_path / "orders.csv", index=False)
    record(tmp_path / "other", *brief, source=folder)
    old, same, other = (
        StudyFolder(path) for path in (folder, tmp_path / "same", tmp_path / "other")
    )
    assert old.manifest.datasets["cost"].digest != same.manifest.datasets["cost"].digest
    assert {"constant", "search"} <= set(Selection([old, same]).methods)
    with pytest.raises(InputError, match="their data for cost differs"):
        Selection([old, other])


@pytest.mark.parametrize("upgraded", [False, True])
def test_a_truncated_manifest_is_rebuilt_without_training(folder, upgraded):
    if upgraded:
        record(folder, source=folder)
    (folder / "study.json").write_text("{")
    assert record(folder, source=folder)[1] == []


def test_a_saved_model_that_took_far_values_for_missing_still_does(tmp_path):
    saved, _ = find_model(FINISHED, Wanted("cost", None, "search", None))
    run = load_results(FINISHED).query("dataset == 'cost' and method == 'search'").iloc[0]
    card = json.loads((FINISHED / run.kept_model / "model.json").read_text())
    assert saved.card.columns[0].valid_range is None
    card["columns"][0] |= {"strays": True, "span": [10, 20]}
    (tmp_path / "model.json").write_text(json.dumps(card))
    found = as_input(read_card(tmp_path).columns[0], np.array([-31.0, -30, 60, 61]))
    np.testing.assert_equal(found, [np.nan, -30, 60, np.nan])
