"""Means over seeds that stay comparable when methods have different seeds."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[np.float64]


def scores_by_seed(runs: pd.DataFrame, metric: str) -> dict[int, float]:
    """Return each score by its seed. For so few values, a dict is far quicker than pandas."""
    pairs = zip(runs["seed"].tolist(), runs[metric].tolist(), strict=True)
    return {seed: score for seed, score in pairs if not math.isnan(score)}


def paired_means(losses: Array) -> tuple[Array, Array]:
    """Return each method's mean, and its differences by seed from a reference method.

    Splits differ far more than methods do, so plain means over different seeds cannot be compared.
    A mean here is the reference's, plus the mean difference on the seeds that both have. The
    reference is the best of the methods with the most seeds. A method that shares no seed with it
    keeps its plain mean.

    Args:
        losses: An array of shape (methods, seeds), in which lower is better and NaN marks a
            missing seed.
    """
    missing = np.isnan(losses)
    plain_means = _row_means(losses)
    reference = np.lexsort((plain_means, missing.sum(axis=1)))[0]
    with np.errstate(invalid="ignore"):  # Two infinite losses have no difference.
        differences = losses - losses[reference]
        adjusted_means = plain_means[reference] + _row_means(differences)
    has_same_seeds = (missing == missing[reference]).all(axis=1)
    means = np.where(has_same_seeds | np.isnan(adjusted_means), plain_means, adjusted_means)
    return means, differences


def _row_means(values: Array) -> Array:
    """Return the mean of each row without its NaNs, or NaN for a row that has nothing else."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=1) / (~np.isnan(values)).sum(axis=1))


def paired_differences(scores: Mapping[int, float], baseline: Mapping[int, float]) -> list[float]:
    """Return the differences on shared seeds. Two infinite scores have none."""
    shared = (scores[seed] - baseline[seed] for seed in scores if seed in baseline)
    return [difference for difference in shared if not math.isnan(difference)]


def mean_or_nan(values: Collection[float]) -> float:
    """Return the mean, or NaN if there are no values."""
    return float(np.mean(list(values))) if values else math.nan
