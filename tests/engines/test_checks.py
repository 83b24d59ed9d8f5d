"""Which validation's weights a training saves."""

from pathlib import Path

import pytest
import torch

from datamodules.core.seeding import Member
from study.engines.checks import History, Losses
from study.store.folder import StudyFolder
from tests.helpers import record

CAMVID = Path(__file__).parents[2] / "docs" / "results" / "camvid-cpu"


def saved_step(nlls, tolerance):
    history = History(Member(0), [], last_step=len(nlls), tolerance=tolerance)
    for step, nll in enumerate(nlls, 1):
        history.add(step, Losses(nll), [], {"step": torch.tensor(step)}, finite=True)
    assert history.checks[history.kept].step == history.state["step"]
    return int(history.state["step"])


@pytest.mark.parametrize(
    ("nlls", "best", "latest_near_best"),
    [
        ([0.5, 0.2, 0.3, 0.21], 2, 4),
        ([0.5, 0.2, 0.21, 0.3], 2, 3),
        ([0.2, 0.215, 0.23, 0.245], 1, 2),  # A slow rise does not carry the tolerance along.
        ([-0.5, -1.0, -0.95, -0.8], 2, 3),
    ],
)
def test_a_tolerance_saves_the_latest_validation_near_the_best(nlls, best, latest_near_best):
    assert saved_step(nlls, tolerance=0) == best
    assert saved_step(nlls, tolerance=0.1) == latest_near_best


def test_the_default_tolerance_passes_over_the_lucky_checkpoints_of_camvid():
    curves = [[check.nll for check in fit.checks] for fit in StudyFolder(CAMVID).fits.values()]
    curves = [curve for curve in curves if curve]
    assert sum(saved_step(curve, tolerance=0) < 10 for curve in curves) >= 4
    assert {saved_step(curve, tolerance=0.1) for curve in curves} == {10}


@pytest.mark.parametrize(("options", "step"), [((), 3), (("validation.tolerance=0",), 2)])
def test_a_segmentation_has_the_tolerance_by_default(tmp_path, monkeypatch, options, step):
    nlls, add = {1: 0.5, 2: 0.2, 3: 0.21, 4: 0.3}, History.add

    def add_given_nll(history, step, _, *rest, **named):
        add(history, step, Losses(nlls[step]), *rest, **named)

    monkeypatch.setattr(History, "add", add_given_nll)
    brief = "datasets=shapes", "models=densenet-dilated", "model.width=4", "train.steps=4"
    brief += "train.batch_size=2", "validation.checks=4", "test.samples=2", "seeds=1"
    tables, _ = record(tmp_path, *brief, "methods=fixed", *options)
    assert tables.runs[0].chosen.best.step == step
