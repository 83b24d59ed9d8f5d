"""The calibration RMSE measures the predictor, and not the size of the test set."""

import math

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.calibration import calibration_curve

from study.core.records import Reliability
from study.likelihoods.categorical import Categorical
from study.likelihoods.gaussian import Mixture
from study.metrics.scorer import scorer_for

DRAWS = 200


def of_classes(logits, labels, metric="calibration_rmse"):
    scorer = scorer_for(metric, logits.shape[1], 1.0)
    scorer.update(Categorical().combine([torch.tensor(logits)]), torch.tensor(labels))
    return scorer.compute()


def of_numbers(deviation, targets):
    scorer = scorer_for("calibration_rmse", 0, 1.0)
    means = torch.zeros(1, len(targets), dtype=torch.float64)
    scorer.update(Mixture(means, torch.full_like(means, deviation**2)), torch.tensor(targets))
    return scorer.compute()


def calibrated_logits(generator, rows, spread, margin=0.0):
    """Logits of ten classes, and labels that are drawn from their softmax."""
    logits = spread * generator.normal(size=(rows, 10))
    logits[np.arange(rows), generator.integers(10, size=rows)] += margin
    return logits, (logits + generator.gumbel(size=logits.shape)).argmax(1)


@pytest.mark.parametrize(
    ("spread", "margin"), [(1, 0), (3, 0), (1, 6)], ids=["unsure", "mixed", "as sure as on digits"]
)
def test_180_rows_tell_a_calibrated_classifier_from_its_overconfident_copy(spread, margin):
    generator = np.random.default_rng(0)
    draws = [calibrated_logits(generator, 180, spread, margin) for _ in range(DRAWS)]
    calibrated = np.array([of_classes(logits, labels) for logits, labels in draws])
    overconfident = np.array([of_classes(2 * logits, labels) for logits, labels in draws])
    assert calibrated.mean() < 0.015
    assert (calibrated < 0.05).mean() >= 0.95
    assert (overconfident > calibrated).mean() >= 0.95


@pytest.mark.parametrize("rows", [31, 180])
def test_a_few_rows_tell_calibrated_intervals_from_narrow_ones(rows):
    draws = np.random.default_rng(0).normal(size=(DRAWS, rows))
    calibrated = np.array([of_numbers(1.0, targets) for targets in draws])
    narrow = np.array([of_numbers(0.5, targets) for targets in draws])
    assert calibrated.mean() < 0.03
    assert (narrow > calibrated).mean() >= 0.95


def test_with_many_points_it_is_the_plain_rmse_of_scikit_learns_curve():
    logits, labels = calibrated_logits(np.random.default_rng(0), 100_000, spread=3)
    events, probabilities = np.eye(10)[labels].ravel(), softmax(2 * logits, axis=1).ravel()
    observed, expected = calibration_curve(events, probabilities, n_bins=10)
    plain = np.sqrt(np.mean((observed - expected) ** 2))
    assert of_classes(2 * logits, labels) == pytest.approx(plain, rel=2e-3)


def test_predictions_that_are_not_numbers_do_not_count_as_calibrated():
    assert math.isnan(Reliability(expected=[math.nan], observed=[0.5], counts=[10]).rmse)


def test_ece_also_tells_the_overconfident_copy_apart():
    """It weighs each bin by its count, so a bin of one row cannot decide it."""
    generator = np.random.default_rng(0)
    draws = [calibrated_logits(generator, 180, spread=3) for _ in range(DRAWS)]
    worse = [of_classes(2 * x, y, "ece") > of_classes(x, y, "ece") for x, y in draws]
    assert np.mean(worse) >= 0.95
