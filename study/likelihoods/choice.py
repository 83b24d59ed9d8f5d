"""The rule behind `likelihood=auto`. This file imports no torch, since planning reads it.

Student-t noise discounts large errors. Where the errors are symmetric, that gives a better mean.
Where the large errors all lie on one side, as with insurance claims, it moves the prediction from
the mean towards the median. So the rule measures how far the median lies from the mean.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGEST_GAP = 0.15
"""The largest `median_gap` at which Student-t noise is used."""

_MOST_ROWS = 10_000  # For the trees, so that the choice takes a fraction of a second.


def choose_likelihood(features: NDArray[Any] | None, targets: NDArray[Any]) -> str:
    """Return the name of the likelihood that suits these training rows.

    Args:
        features: The inputs, (rows, columns), or None if they are not a table.
        targets: The targets, (rows,).
    """
    _, counts = np.unique(targets, return_counts=True)
    # Student-t noise would shrink to a spike on a value that most of the rows share.
    mostly_one_value = counts.max() > len(targets) / 2
    if mostly_one_value or median_gap(features, targets) > LARGEST_GAP:
        return "recentred-gaussian"
    return "student-t"


def median_gap(features: NDArray[Any] | None, targets: NDArray[Any]) -> float:
    """Measure by how much the targets' conditional median misses their mean, on average.

    The unit is the distance from the mean to the 1st percentile, or to the 99th for a left skew.
    For amounts that start at 0 the gap is thus a share of the mean, and yet it does not change
    when the targets are shifted or scaled.
    """
    if len(targets) > _MOST_ROWS:
        rows = np.random.default_rng(0).choice(len(targets), _MOST_ROWS, replace=False)
        targets = targets[rows]
        features = None if features is None else features[rows]
    targets = targets.astype(np.float64)
    gap = np.mean(targets - _medians(features, targets))
    near_end = np.quantile(targets, 0.01 if gap > 0 else 0.99)
    return float(abs(gap) / abs(targets.mean() - near_end))


def _medians(features: NDArray[Any] | None, targets: NDArray[np.float64]) -> NDArray[np.float64]:
    """Estimate each row's median target, so that a skew which the inputs explain does not count."""
    # Imported late, since scikit-learn takes a second to load and a classification needs none.
    from sklearn.ensemble import HistGradientBoostingRegressor
    from threadpoolctl import threadpool_limits

    if features is None:
        return np.full_like(targets, np.median(targets))
    # The trees take missing values, but fail on a column that has nothing else.
    features = np.where(np.isnan(features).all(axis=0), 0, features)
    trees = HistGradientBoostingRegressor(
        loss="absolute_error",
        max_iter=10,
        learning_rate=0.5,
        max_leaf_nodes=16,
        # A network with Student-t noise can take a few large targets for outliers even where an
        # input marks them, so the trees must not explain such small groups either.
        min_samples_leaf=max(20, len(targets) // 20),
        max_bins=63,
        early_stopping=False,
        random_state=0,
    )
    # On so little work, threads only wait for each other.
    with threadpool_limits(1, user_api="openmp"):
        medians: NDArray[np.float64] = trees.fit(features, targets).predict(features)
    return medians
