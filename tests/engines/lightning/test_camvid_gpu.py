"""The study `camvid-gpu`, for a few steps on the CPU and on drawn scenes."""

import numpy as np
import pytest

from datamodules.builtin import shapes
from datamodules.catalog import DATASETS
from tests.helpers import record, trained


@pytest.mark.slow
def test_it_trains_and_scores_every_method(tmp_path, monkeypatch):
    entry = DATASETS["camvid"]._replace(load=lambda _: shapes.load().sample(2))
    monkeypatch.setitem(DATASETS, "camvid", entry)
    short = "train.steps=2", "train.batch_size=2", "images.full_frames=0.5", "train.device=cpu"
    short += "validation={checks: 1, samples: 1}", "test.samples=2", "images.size=40,32"
    short += "images.crop=32", "train.precision=float32"
    tables, jobs = record(tmp_path, *short, source="camvid-gpu")
    results = tables.results
    assert set(results.model) == {"densenet103"}
    assert set(results.method) == {"none", "none+scaled", "fixed", "concrete", "concrete-heldout"}
    assert (results.status == "ok").all()
    assert np.isfinite(results[["miou", "nll", "calibration_rmse"]]).all(axis=None)
    assert trained(jobs) == 4  # As many as its estimate counts.
    moved = (tables.dropout.p_last - tables.dropout.p_start).abs() > 1e-6
    assert set(tables.dropout.method[moved]) == {"concrete", "concrete-heldout"}
