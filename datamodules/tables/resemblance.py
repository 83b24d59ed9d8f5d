"""Measures whether the targets of paired rows are more alike than those of any two rows."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from datamodules.core.columns import Numbers
from datamodules.core.splits import Indices

Pairs = tuple[Indices, Indices]
"""Pairs of rows: the numbers of the first rows, and those of the second."""

_MOST_CLASSES = 10
"""The largest number of class indicators. More classes share them, to bound the memory."""
_FOLLOWING = 0.6
"""A target follows a column if neighbours in that column's order are correlated above this."""
_ALIKE = 0.7
"""Targets that are correlated above this are the same, but for noise or wrong labels."""
_MOST_DIFFERING = 0.1
"""Targets are repeated if they differ at most this share as often as those of random pairs."""


class Correlation(NamedTuple):
    """A correlation, and how significant it is."""

    value: float
    z: float
    """The number of standard errors by which the value lies above 0."""


class Targets:
    """A table's targets, as numbers that can be correlated whatever the task."""

    def __init__(self, values: NDArray[Any], are_classes: bool) -> None:
        self.values, self.are_classes = values, are_classes

    @cached_property
    def scores(self) -> Numbers:
        """Centred ranks, or centred indicators of the classes, shaped (rows, k)."""
        if not self.are_classes:
            return centred_ranks(self.values)[:, None]
        count = min(int(self.values.max()) + 1, _MOST_CLASSES)
        indicators = self.values[:, None] % _MOST_CLASSES == np.arange(count)
        centred: Numbers = indicators - indicators.mean(axis=0)
        return centred

    def follow(self, values: Numbers, rows: Indices) -> bool:
        """Return whether, among `rows`, neighbouring values have similar targets."""
        ordered = in_order_of(values, rows)
        return correlation(self.scores, (ordered[:-1], ordered[1:])).value > _FOLLOWING

    def come_in_blocks(self, rows: Indices) -> bool:
        """Return whether, in the order of `rows`, these are classes that each have one stretch."""
        values = self.values[rows]
        changes = int(np.count_nonzero(np.diff(values)))
        return self.are_classes and changes < len(pd.unique(values))

    def are_alike_in(self, pairs: Pairs) -> bool:
        """Return whether paired rows have the same target, but for some noise or wrong labels."""
        return self.are_repeated_in(pairs) or correlation(self.scores, pairs).value > _ALIKE

    def are_repeated_in(self, pairs: Pairs) -> bool:
        """Return whether paired rows have the very same target, but for a few errors."""
        shares = pd.Series(self.values).value_counts(normalize=True)
        differing_by_chance = 1 - float((shares**2).sum())
        differing = np.count_nonzero(self.values[pairs[0]] != self.values[pairs[1]])
        return bool(differing <= _MOST_DIFFERING * differing_by_chance * len(pairs[0]))


def correlation(scores: Numbers, pairs: Pairs) -> Correlation:
    """Correlate the centred `scores`, shaped (rows, k), of the two rows in each pair."""
    first, second = scores[pairs[0]], scores[pairs[1]]
    products = (first * second).sum(axis=1)
    if not products.any():
        return Correlation(0.0, 0.0)
    total = float(products.sum())
    spread = np.sqrt(np.square(first).sum() * np.square(second).sum())
    # The products' own spread gives the standard error, which then holds for rare classes too.
    return Correlation(total / float(spread), total / float(np.linalg.norm(products)))


def centred_ranks(values: NDArray[Any]) -> Numbers:
    """Return ranks between -0.5 and 0.5. Missing values get 0."""
    ranks = pd.Series(values).rank(pct=True)
    return np.asarray((ranks - ranks.mean()).fillna(0), np.float64)


def in_order_of(keys: NDArray[Any], rows: Indices) -> Indices:
    """Sort `rows` by their keys. Ties are shuffled, since the file may be sorted by its target."""
    shuffled = np.random.default_rng(0).permutation(rows)
    return shuffled[np.argsort(keys[shuffled])]


def pairs_within(labels: NDArray[Any], rows: Indices) -> Pairs:
    """Pair each of `rows` with another of them that has the same label, where there is one."""
    ordered = in_order_of(labels, rows)
    is_same = labels[ordered[:-1]] == labels[ordered[1:]]
    return ordered[:-1][is_same], ordered[1:][is_same]
