"""Folders of earlier releases show the corrected calibration RMSE, in every view."""

import json
import math
import shutil

import pandas as pd
import pytest

from datamodules.core.errors import InputError
from study import load_results
from study.analysis.selection import Selection
from study.commands import running
from study.store import migrations
from study.store.folder import StudyFolder
from study.store.tables import StudyTables
from tests import examples
from tests.helpers import ROOT, mlflow_runs, record, trained

FIXTURES = ROOT / "tests/fixtures"
RUN = ["dataset", "method", "condition", "inference"]


def sync(folder):
    with running.mirroring(StudyFolder(folder)):
        pass


@pytest.fixture
def second(tmp_path, processor_of_format_2):
    """A copy of the second release's folder, beside the files that its config names."""
    examples.orders().to_csv(tmp_path / "orders.csv", index=False)
    examples.pets(tmp_path / "pets")
    copy = shutil.copytree(FIXTURES / "format-2/finished", tmp_path / "finished")
    config = copy / "config.yaml"
    config.write_text(config.read_text().replace("/example", str(tmp_path)))
    return copy


@pytest.mark.parametrize("name", ["format-1/finished", "format-2/finished"])
def test_it_is_computed_from_the_stored_curves(name):
    bins = StudyTables.of(StudyFolder(FIXTURES / name)).reliability.query("count > 0")
    weight = 1 / (1 + (100 / bins["count"]) ** 2)
    chance = bins.expected * (1 - bins.expected) / bins["count"]
    excess = weight * ((bins.observed - bins.expected) ** 2 - chance)
    sums = bins.assign(excess=excess, weight=weight).groupby(RUN)[["excess", "weight"]].sum()
    expected = (sums.excess / sums.weight).clip(lower=0) ** 0.5

    found = load_results(FIXTURES / name).set_index(RUN).calibration_rmse
    written = pd.read_csv(FIXTURES / name / "results.csv", index_col=RUN).calibration_rmse
    assert found.to_dict() == pytest.approx(expected.to_dict())
    assert found.mean() < written.mean() - 0.02


@pytest.mark.slow
def test_mlflow_gets_it_in_the_runs_that_it_already_has(second, monkeypatch):
    def logged():
        runs = mlflow_runs(second, "example")
        runs = [run for run in runs if run.data.tags["kind"] == "run"]
        return {run.info.run_id: run.data.metrics["test/calibration_rmse"] for run in runs}

    with monkeypatch.context() as patch:
        patch.setattr(migrations, "_correct_calibration", lambda evaluation: None)
        sync(second)
    before = logged()
    sync(second)
    results = load_results(second).query("inference == 'mc'")
    assert logged() == dict(zip(results.run_id, results.calibration_rmse, strict=True))
    assert logged().keys() == before.keys()
    assert logged() != before


def test_under_a_shift_it_is_missing_until_the_next_run_computes_it(second):
    def logged():
        (run,) = mlflow_runs(second, "example")
        return run.data.metrics["blur/calibration_rmse"]

    right = record(second, "datasets=pets", "shift=blur", source=second)[0].shift
    sync(second)
    for path in second.glob("records/*.json"):  # Format 2 differs only in this metric's formula.
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))

    opened = StudyTables.of(StudyFolder(second)).shift
    sync(second)
    assert opened.calibration_rmse.isna().all()
    assert math.isnan(logged())
    assert list(opened.nll) == list(right.nll)

    tables, jobs = record(second, source=second)
    sync(second)
    assert trained(jobs) == 0
    pd.testing.assert_frame_equal(tables.shift, right)
    assert logged() == right.query("inference == 'mc'").calibration_rmse.iloc[-1]


def test_fits_that_were_chosen_by_the_old_value_are_neither_reused_nor_joined(
    tmp_path, monkeypatch
):
    """Their checkpoints and a search's trials were picked by it."""
    old, new = tmp_path / "old", tmp_path / "new"
    with monkeypatch.context() as patch:
        patch.setattr("study.identity.METRIC_VERSIONS", {})
        record(old, "sweep.metric=calibration_rmse")
    _, jobs = record(shutil.copytree(old, new), "sweep.metric=calibration_rmse")
    assert {job.planned.arm.condition for job in jobs} == {"metric=calibration_rmse"}
    assert trained(jobs) == 2
    with pytest.raises(InputError, match=r"metric\.version is 1 in one and 2"):
        Selection([StudyFolder(old), StudyFolder(new)])
