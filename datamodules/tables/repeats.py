"""Tests whether equal rows repeat more often than chance would make them.

Rows of a few categories repeat by nature. A row's expected number of repeats is worked out as if
the columns were independent, and its real number is tested against a Poisson distribution.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import pdtrc

from datamodules.core.columns import Numbers
from datamodules.core.groups import first_rows, grouped_rows
from datamodules.core.splits import Indices
from datamodules.tables.cells import FEW_VALUES

_ROW_EXCESS = 3
"""A row must repeat this many times as often as expected. In a large table, a slight dependence
between columns would otherwise be significant."""
_FALSE_DISCOVERY_RATE = 0.2
"""The share of the rows found that may be natural repeats. It is lenient, since a missed copy
leaks, while rows that are wrongly kept together do no harm."""
_TABLE_EXCESS, _TABLE_SHARE = 1.5, 2 / 3
"""The whole table has been duplicated if this share of its distinct rows repeat this many times as
often as expected. By chance, about a third of them at most would."""


def repeated_beyond_chance(values: Numbers, equal: Indices) -> NDArray[np.bool_]:
    """Return which rows repeat far more often than they would if the columns were independent.

    Args:
        values: The table, shaped (rows, columns).
        equal: A label for each row, which equal rows share.
    """
    sizes = np.bincount(equal)
    repeated = np.flatnonzero(sizes > 1)
    repeats = sizes[repeated] - 1
    expected = _expected_repeats(values, first_rows(equal), repeated, sizes[repeated])

    # A whole table may have been duplicated, though no single row would prove it.
    in_excess = np.count_nonzero(repeats > _TABLE_EXCESS * expected)
    if len(sizes) > FEW_VALUES and in_excess > _TABLE_SHARE * len(sizes):
        return grouped_rows(equal)

    p_values = np.ones(len(sizes))
    at_least_as_many = pdtrc(repeats - 1, expected)
    p_values[repeated] = np.where(repeats > _ROW_EXCESS * expected, at_least_as_many, 1)
    return _are_significant(p_values)[equal]


def _expected_repeats(
    values: Numbers, distinct: Indices, repeated: Indices, sizes: Indices
) -> Numbers:
    """Return how many other rows would equal each repeated row, given independent columns.

    Args:
        values: The table, shaped (rows, columns).
        distinct: The number of the first row of each group of equal rows.
        repeated: The groups that have several rows.
        sizes: The number of rows in each of those groups.
    """
    other_rows = len(values) - 1
    expected = np.full(len(repeated), float(other_rows))
    for column in values.T:
        codes, _ = pd.factorize(column, use_na_sentinel=False)
        sharing = np.bincount(codes)[codes[distinct[repeated]]]
        # If only a row's own repeats have its value, they cannot show how common the value is. The
        # chance that any two distinct rows agree in this column then stands in.
        counts = np.bincount(codes[distinct])
        agreeing = (counts * (counts - 1)).sum() / len(distinct) ** 2
        expected *= np.where(sharing == sizes, agreeing, (sharing - 1) / other_rows)
    return expected


def _are_significant(p_values: Numbers) -> NDArray[np.bool_]:
    """Apply the procedure of Benjamini and Hochberg (1995), since every distinct row is tested."""
    count, ordered = len(p_values), np.sort(p_values)
    passing = ordered[ordered <= _FALSE_DISCOVERY_RATE * np.arange(1, count + 1) / count]
    is_significant: NDArray[np.bool_] = p_values <= passing.max(initial=-1)
    return is_significant
