"""Means over seeds that stay comparable when methods have different seeds."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from study.metrics import METRICS


def scores_by_seed(runs: pd.DataFrame, metric: str) -> dict[int, float]:
    """Return each score by its seed. For so few values, a dict is far quicker than pandas."""
    pairs = zip(runs["seed"].tolist(), runs[metric].tolist(), strict=True)
    return {seed: score for seed, score in pairs if not math.isnan(score)}


def comparable_means(groups: Sequence[Mapping[int, float]], metric: str) -> list[float]:
    """Return the mean of each group's scores by seed, as if it had the seeds of the fullest group.

    Splits differ far more than methods do, so plain means over different seeds cannot be ranked.
    As in the recommendation, the best of the groups with the most seeds is the reference.
    """
    sign = METRICS[metric].sign
    reference = min(
        groups, key=lambda each: (-len(each), sign * mean_or_nan(each.values())), default={}
    )
    means = []
    for scores in groups:
        differences = paired_differences(scores, reference)
        if differences and scores.keys() != reference.keys():
            means.append(mean_or_nan(reference.values()) + mean_or_nan(differences))
        else:
            means.append(mean_or_nan(scores.values()))
    return means


def paired_differences(scores: Mapping[int, float], baseline: Mapping[int, float]) -> list[float]:
    """Return the differences on shared seeds. Two infinite scores have none."""
    shared = (scores[seed] - baseline[seed] for seed in scores if seed in baseline)
    return [difference for difference in shared if not math.isnan(difference)]


def mean_or_nan(values: Collection[float]) -> float:
    """Return the mean, or NaN if there are no values."""
    return float(np.mean(list(values))) if values else math.nan
