"""The floor that keeps a density from spiking on whole numbers."""

import numpy as np
import pytest

from datamodules.core.scaling import grid_step
from datamodules.tables.table import Table
from study.core.specs import FitSpec
from tests.helpers import setup_of, tiny, train_and_test


@pytest.mark.parametrize(
    ("targets", "step"),
    [
        ([3, 4, 4, 5, 5, 5, 6, 6, 8], 1),
        ([0.5, 0.5, 1, 1, 1.5, 1.5, 2], 0.5),
        ([10, 10, 10, 20, 20, 20, 30, 30, 30, 30.01], 10),
        ([0.1, 0.25, 0.25, 0.7, 1.3], 0),
        ([2, 2, 2], 0),
        ([0] * 30 + [99, 99, 100, 100, 101, 101, 107], 1),
        ([0] * 8 + [1, 1], 0.6),
    ],
    ids=["whole", "halves", "an outlier", "few ties", "one value", "mostly 0", "a rare 1"],
)
def test_the_step_of_a_grid(targets, step):
    assert grid_step(np.array(targets)) == pytest.approx(step)


@pytest.mark.parametrize("likelihood", ["gaussian", "student-t"])
@pytest.mark.parametrize("step", [1, 0.01])
def test_no_density_beats_knowing_the_whole_number_for_certain(step, likelihood):
    """Certainty gives a probability of 1, which over one step is an NLL of log(step)."""
    labels = np.arange(300) % 3
    dataset = Table(np.eye(3)[labels], step * labels.astype(float))

    def nll(floor, posthoc=None):
        options = "train.steps=1000", f"likelihood={likelihood}", f"model.grid_floor={floor}"
        _, scores = train_and_test(setup_of(dataset, tiny(*options)), FitSpec(0), step=posthoc)
        return scores["mc"].metrics["nll"] - np.log(step)

    assert nll(False) < -1 < np.log(0.5 * np.sqrt(2 * np.pi)) < nll(True) < 0.35
    assert nll(True, "scaled") > 0.22
