"""Finds outliers and long tails, which would squeeze a standardised column's other values."""

import math

import numpy as np
from numpy.typing import NDArray

from datamodules.core.columns import Numbers, Span

_REACH = 4  # An outlier lies this many times the others' range away from them.
_FEWEST_VALUES = 6
_REACH_AMONG_FEW = 20  # Two or three values say little about the range.
_SKEW = 8  # The skew of a log-normal with a deviation of 1.3, or of a log-uniform over 1 to 100.


def usual_span(values: Numbers) -> Span:
    """Return the range of the values, without a few outliers that lie far from all others.

    Outliers stand in at most 2% of the rows (or in 3), or are one value in any number of rows.
    """
    distinct = np.unique(values[~np.isnan(values)])
    most_outliers = max(3, len(values) // 50)
    if len(distinct) < _FEWEST_VALUES:
        usual = _usual_among_few(values, distinct, most_outliers)
    else:
        usual = _usual_among_many(values, distinct, most_outliers)
    return float(usual[0]), float(usual[-1])


def _usual_among_few(values: Numbers, distinct: Numbers, most_outliers: int) -> Numbers:
    """Return the distinct values without the lowest, the highest or both, if they are outliers."""
    for usual in (distinct[1:-1], distinct[:-1], distinct[1:]):
        if len(usual) > 1:
            outliers = values[far_from(values, (usual[0], usual[-1]), _REACH_AMONG_FEW)]
            if len(outliers) <= most_outliers and len({*usual, *outliers}) == len(distinct):
                return usual
    return distinct


def _usual_among_many(values: Numbers, distinct: Numbers, most_outliers: int) -> Numbers:
    """Return the middle of the distinct values, widened until the rest are out of its reach."""
    trimmed = max(min(3, len(distinct) // 4), len(distinct) // 10)
    usual = distinct[trimmed:-trimmed]
    while len(wider := distinct[~far_from(distinct, (usual[0], usual[-1]))]) > len(usual):
        usual = wider
    are_few = far_from(values, (usual[0], usual[-1])).sum() <= most_outliers
    is_one_value = len(distinct) == len(usual) + 1
    if (are_few or is_one_value) and not has_long_tail(usual):
        return usual
    return distinct


def far_from(values: Numbers, span: Span, reach: float = _REACH) -> NDArray[np.bool_]:
    """Return which values lie outside the span by more than `reach` times its width."""
    margin = reach * (span[1] - span[0])
    return (values < span[0] - margin) | (values > span[1] + margin)


def has_long_tail(values: Numbers) -> bool:
    """Return whether the magnitudes reach much further above their median than below it."""
    magnitudes = _magnitudes(values)
    if len(magnitudes) < _FEWEST_VALUES:
        return False
    low, middle, high = np.quantile(magnitudes, [0.05, 0.5, 0.95])
    return bool(high - middle > _SKEW * (middle - low))


def log_unit(values: Numbers) -> float:
    """Return a power of ten among the smallest magnitudes. Above it, asinh(x / unit) is a log."""
    magnitudes = _magnitudes(values)
    return 10.0 ** math.floor(math.log10(np.quantile(magnitudes, 0.05))) if len(magnitudes) else 1.0


def _magnitudes(values: Numbers) -> Numbers:
    return np.unique(np.abs(values[np.abs(values) > 0]))
