"""Chooses one method from scores that are paired by seed, and says what that choice may cost.

Everything here is a loss: lower is better. A choice is no significance test. It takes the means as
they are, and draws their likely errors to estimate how far from the truly best method it lands.
"""

from typing import NamedTuple

import numpy as np

from study.analysis.means import Array, paired_means
from study.analysis.statistics import error_factor

_DRAWS = 4_000
_LONGEST_TAIL = 3
"""How far a method's bad seeds may spread, in multiples of its good seeds' spread."""


class Choice(NamedTuple):
    """The chosen method, and one value for each method in the order of the scores' rows."""

    place: int
    """The row of the chosen method."""
    means: Array
    """The mean losses, comparable though some methods have fewer seeds."""
    expected_losses: Array
    """How much worse than the truly best method each is expected to be. NaN with one seed."""
    draws: Array
    """Samples of the true means, of shape (draws, methods). NaN with one seed."""
    optimism: float
    """The selection bias of the chosen method's mean. NaN with one seed."""

    def threats(self, place: int) -> Array:
        """Return what one method is expected to lose by passing over each of the others."""
        return np.asarray(np.maximum(self.draws[:, [place]] - self.draws, 0).mean(axis=0))


def choose(losses: Array, correlation: float, tolerance: float) -> Choice:
    """Choose the first method that is expected to lose less than the tolerance against the best.

    Where the scores are too noisy for any to be that sure, it is the first whose mean is within
    the tolerance of the best mean.

    Args:
        losses: An array of shape (methods, seeds), with the cheapest method first and NaN for a
            missing seed. Each must share a seed with those that have the most.
        correlation: The correlation between seeds, as in `Comparison`.
        tolerance: A loss that is too small to pay for a more expensive method.
    """
    means, differences = paired_means(losses)
    gaps = means - means.min()
    if losses.shape[1] == 1:
        unknown = np.full(len(means), np.nan)
        return Choice(int(np.argmax(gaps <= tolerance)), means, unknown, unknown[None], np.nan)

    errors = _draw_errors(differences, correlation)
    draws = means + errors
    best = draws.min(axis=1, keepdims=True)
    expected_losses = gaps + np.mean(draws[:, [means.argmin()]] - best)
    good_enough = expected_losses < tolerance
    if not good_enough.any():
        good_enough = gaps <= tolerance
    place = int(np.argmax(good_enough))

    # A parametric bootstrap: repeat the choice on each draw, and see how lucky its winner was.
    winners = np.argmax(draws <= best + gaps[good_enough].max(), axis=1)
    optimism = max(0.0, -float(errors[np.arange(len(errors)), winners].mean()))
    return Choice(place, means, expected_losses, draws, optimism)


def _draw_errors(differences: Array, correlation: float) -> Array:
    """Return normal draws of the errors of the mean differences, of shape (draws, methods).

    They are random sums of the seeds' residuals, so methods that move together still do.
    """
    # One disastrous seed is no sign that a method could as well be far better than the others.
    middle = np.nanmedian(differences, axis=1, keepdims=True)
    good_spread = middle - np.nanmin(differences, axis=1, keepdims=True)
    capped = np.minimum(differences, middle + _LONGEST_TAIL * good_spread)
    residuals = np.nan_to_num(capped - np.nanmean(capped, axis=1, keepdims=True))
    counts = np.isfinite(differences).sum(axis=1)
    factors = [error_factor(count, correlation) / np.sqrt(max(1, count - 1)) for count in counts]
    weights = np.random.default_rng(0).normal(size=(_DRAWS // 2, differences.shape[1]))
    errors = weights @ residuals.T * factors
    return np.concatenate([errors, -errors])  # Mirrored, so that their mean is exactly 0.
