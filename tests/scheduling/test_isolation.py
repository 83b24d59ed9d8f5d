"""No fit, refit or post-hoc step reads a test row: with those changed, each gives the same bits."""

from dataclasses import replace

import numpy as np
import pytest

from datamodules.builtin import shapes
from datamodules.catalog import DATASETS, Entry
from datamodules.core.splits import Resampled
from datamodules.images.datamodule import ImageDataModule
from datamodules.tables import datamodule as tables_module
from datamodules.tables.table import Table
from study.engines import stack
from tests.helpers import ALL_METHODS, record, table

pytestmark = pytest.mark.slow

SMALL = "seeds=1", "refit=true", "ensemble.size=2", "search.trials=2", "train.steps=8"


def tables():
    changed, rows = table(), Resampled()(120, [0]).test[0]
    changed.features[rows] += 1000
    changed.targets[rows] += 1000
    return table(), changed


def images():
    clean = shapes.load().sample(3)
    return clean, replace(clean, test=shapes.load().test[-3:], digest="other test frames")


@pytest.fixture
def leaks(tmp_path, monkeypatch):
    """The methods whose saved model differs between two datasets that differ in their test rows."""

    def models(dataset, *settings):
        monkeypatch.setitem(DATASETS, "diabetes", Entry(dataset.info.task, "", lambda _: dataset))
        found, _ = record(tmp_path / str(id(dataset)), *SMALL, *settings)
        assert set(found.results.status) == {"ok"}
        files = ("weights.safetensors", "preprocessing.safetensors")
        return {
            run.arm.method: ([(run.model / name).read_bytes() for name in files], run.scores)
            for run in found.runs
        }

    def leaks(datasets, *settings):
        clean, changed = (models(dataset, *settings) for dataset in datasets)
        assert all(clean[method][1] != changed[method][1] for method in clean)
        return [method for method in clean if clean[method][0] != changed[method][0]]

    return leaks


@pytest.mark.parametrize("engine", ["stack", "lightning"])
def test_no_method_reads_a_tables_test_rows(leaks, engine, monkeypatch):
    monkeypatch.setattr(stack, "MODELS", stack.MODELS if engine == "stack" else ())
    steps = "concrete+scaled,concrete+laplace"
    assert leaks(tables(), f"methods={ALL_METHODS},{steps}") == []


def test_no_fit_reads_test_frames(leaks):
    small = "models=segnet", "model.width=2", "train.batch_size=2", "train.steps=2"
    assert leaks(images(), *small, "methods=concrete-heldout+scaled,constant") == []


@pytest.mark.parametrize("place", ["refit", "scaler", "validation"])
def test_a_leak_that_is_planted_in_a_table_is_found(leaks, place, monkeypatch):
    rows_of, start = Table._rows, tables_module.TableStack.__init__
    test = Resampled()(120, [0]).test

    def refitting_on_all(self, rows, members, loading):
        extra = np.hstack([rows.validation, test]) if loading.refit else rows.validation
        start(self, rows._replace(validation=extra), members, loading)

    if place == "refit":
        monkeypatch.setattr(tables_module.TableStack, "__init__", refitting_on_all)
    elif place == "scaler":
        fit = tables_module.Scaler.fit
        monkeypatch.setattr(tables_module.Scaler, "fit", lambda v, r: fit(v, np.hstack([r, test])))
    else:
        monkeypatch.setattr(Table, "_rows", lambda *a: rows_of(*a)._replace(validation=test))
    assert leaks(tables(), "methods=concrete-heldout") == ["concrete-heldout"]


def test_a_leak_that_is_planted_in_the_frames_is_found(leaks, monkeypatch):
    start = ImageDataModule.__init__

    def validating_on_more(self, cache, counts, *rest):
        start(self, cache, (counts[0], counts[1] + 1), *rest)

    monkeypatch.setattr(ImageDataModule, "__init__", validating_on_more)
    assert leaks(images(), "models=segnet", "methods=constant") == ["constant"]
