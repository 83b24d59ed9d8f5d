"""Finds the rows of a table that are copies of each other, as opposed to natural repeats.

There are three kinds of copy:

- Exact copies are equal rows that repeat more often than chance would make them.
- Near-copies lie far closer to each other than to any other row.
- Edited copies agree in their target and in half of their continuous columns.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from datamodules.core.columns import Column, Numbers
from datamodules.core.groups import (
    equal_rows,
    find_near_copies,
    first_rows,
    grouped_rows,
    has_groups,
    join,
    ungrouped,
)
from datamodules.core.splits import Indices
from datamodules.tables.cells import FEW_VALUES, NEARLY_ALL
from datamodules.tables.repeats import repeated_beyond_chance
from datamodules.tables.resemblance import Pairs, Targets

_SAMPLE = 10_000
"""The number of rows from which a column's spread and its number of distinct values are judged."""
_MOST_DIMENSIONS = 128
"""More continuous columns are projected onto this many, which keeps distances and saves time."""
_FEWEST_DISCRETE_DIMENSIONS, _MOST_DISCRETE_DIMENSIONS = 8, 64
"""The dimensions of the random points that stand for discrete values. In very few dimensions, the
points of two different values would often lie close together."""
_MANY_DISCRETE = 20
"""Among this many discrete columns, two rows that differ in only one or two are near-copies."""
_ENOUGH_CONTINUOUS = 3
"""This many continuous columns identify a row by themselves, whatever its other cells hold."""
_ENOUGH_PRECISE, _PRECISE_SHARE = 2, 0.5
"""A column is precise if it has more distinct values than this share of the distinct rows. Rows
that agree in two such columns are copies even if their targets differ."""
_COLUMN_HALVES = 4
"""The number of overlapping halves of the columns that are compared, so that some half is likely to
miss a copy's edited cells."""
_NARROWEST_HALF, _WIDEST_HALF = 2, 8
"""Bounds on a half's columns. One would agree by chance, and many would include an edit."""
_RARE_SHARE = 0.05
"""A value that fewer than this share of the rows have is rare, so that sharing it is evidence."""
_FEWEST_GROUPS_PER_CLASS = 2
"""The fewest groups per class that can be copies. Fewer groups are the classes themselves."""

LARGEST_SHARE = 0.1
"""Inputs that more than this share of the rows have are a common case, and not a copy."""


def copied_rows(
    columns: Sequence[Column], values: Numbers, targets: Targets, times: Numbers | None
) -> Indices:
    """Return a label for each row, which the row shares with its copies and near-copies.

    A row may be stored again under another date, or with another tag. So copies are first found
    without the dates, and without the discrete columns if there are enough continuous ones. Those
    secondary columns tell rows apart only if the targets differ too, as when one shop's sales are
    recorded every day.

    Args:
        columns: The features.
        values: Their values, shaped (rows, columns).
        targets: The rows' targets.
        times: Each row's time if the table is split by time, which counts as a secondary column.
    """
    no_copies = np.arange(len(values))
    is_continuous = _continuous_columns(columns, values)
    has_enough_continuous = is_continuous.sum() >= _ENOUGH_CONTINUOUS
    if has_enough_continuous:
        is_primary = is_continuous
    else:
        is_primary = np.array([column.kind != "date" for column in columns])
    if not is_primary.any():
        return no_copies

    primary = values if is_primary.all() else values.compress(is_primary, axis=1)
    copies = _exact_and_near_copies(primary, is_continuous[is_primary], targets)
    secondary = list(values[:, ~is_primary].T)
    if times is not None:
        secondary.append(times)
    # On a split by time, a copy costs a training row, so there the targets must be the very same.
    targets_agree = targets.are_alike_in if times is None else targets.are_repeated_in
    if secondary and has_groups(copies) and not targets_agree(_pairs(copies)):
        copies = equal_rows(np.column_stack([copies, *secondary]))
    if has_enough_continuous:
        copies = join(copies, *_edited_copies(primary, targets, known_groups=copies.max() + 1))
    return no_copies if _are_the_classes(copies, targets) else copies


def _continuous_columns(columns: Sequence[Column], values: Numbers) -> NDArray[np.bool_]:
    """Return which columns are numbers with many distinct values."""
    sample = values[:: max(1, len(values) // _SAMPLE)]
    return np.array(
        [
            column.kind == "number" and len(pd.unique(sample[:, place])) > FEW_VALUES
            for place, column in enumerate(columns)
        ]
    )


def _are_the_classes(copies: Indices, targets: Targets) -> bool:
    """Return whether nearly all rows lie in so few groups that each is really a class."""
    if not targets.are_classes:
        return False
    has_few_groups = copies.max() < _FEWEST_GROUPS_PER_CLASS * (targets.values.max() + 1)
    return bool(has_few_groups and grouped_rows(copies).mean() > NEARLY_ALL)


def _exact_and_near_copies(
    values: Numbers, is_continuous: NDArray[np.bool_], targets: Targets
) -> Indices:
    """Group the exact copies and the near-copies. Natural repeats each get a group of their own."""
    continuous = int(is_continuous.sum())
    equal = equal_rows(values)
    distinct, is_copy = values, np.zeros(len(values), bool)
    if has_groups(equal):
        distinct = values[first_rows(equal)]
        is_copy = _is_exact_copy(values, equal, targets, is_continuous)

    labels = equal
    if continuous or len(is_continuous) >= _MANY_DISCRETE:
        near = find_near_copies(_vectors(distinct, is_continuous), continuous)
        is_copy |= grouped_rows(near)[equal]
        labels = near[equal]
    return ungrouped(labels, ~is_copy)


def _is_exact_copy(
    values: Numbers, equal: Indices, targets: Targets, is_continuous: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return which rows are copies of those that are `equal` to them, and not natural repeats."""
    firsts = first_rows(equal)
    if is_continuous.tolist() == [True]:
        # One rounded measurement repeats by nature, and so does a target that it determines.
        is_copy = grouped_rows(equal) & (not targets.follow(values[:, 0], firsts))
    else:
        is_copy = repeated_beyond_chance(_without_one_hot(values, firsts), equal)
    sample = pd.DataFrame(values[firsts[:_SAMPLE]])
    is_precise = is_continuous & (sample.nunique() > _PRECISE_SHARE * len(sample))
    if is_precise.sum() >= _ENOUGH_PRECISE:
        return is_copy
    return _confirmed_by_targets(equal, is_copy, targets)


def _without_one_hot(values: Numbers, distinct: Indices) -> Numbers:
    """Return the values with each run of one-hot columns as one column of codes.

    Such columns depend on each other, so their rows would seem to repeat beyond chance.
    """
    sample = values[distinct[:_SAMPLE]]
    is_flag = ((sample == 0) | (sample == 1)).all(axis=0)
    runs: list[list[int]] = []
    for place in range(values.shape[1]):
        may_continue = place > 0 and is_flag[place - 1] and is_flag[place]
        if may_continue and sample[:, [*runs[-1], place]].sum(axis=1).max() <= 1:
            runs[-1].append(place)
        else:
            runs.append([place])
    if len(runs) == values.shape[1]:
        return values
    return np.column_stack([values[:, run] @ np.arange(1, len(run) + 1) for run in runs])


def _edited_copies(values: Numbers, targets: Targets, known_groups: int) -> list[Indices]:
    """Group the rows that agree in half of their continuous columns, and in their targets.

    In such a copy some cells have been changed or emptied. Several halves are tried, and there is
    a grouping for each that has fewer distinct rows than the `known_groups` found so far.
    """
    count = values.shape[1]
    width = min(max(_NARROWEST_HALF, count // 2), _WIDEST_HALF)
    groupings = []
    hashes: dict[int, NDArray[np.uint64]] = {}
    for start in np.unique(np.arange(_COLUMN_HALVES) * count // _COLUMN_HALVES):
        places = (start + np.arange(width)) % count
        for place in set(places) - hashes.keys():
            # Adding 0 turns -0.0 into 0.0, and an odd factor gives each column its own hashes.
            hashes[place] = pd.util.hash_array(values[:, place] + 0.0) * np.uint64(2 * place + 1)
        keys = np.sum([hashes[place] for place in places], axis=0)
        distinct_halves = np.count_nonzero(np.diff(np.sort(keys))) + 1
        if distinct_halves >= known_groups:
            continue
        half, equal = values[:, places], pd.factorize(keys)[0].astype(np.int64)
        is_copy = repeated_beyond_chance(half, equal) & _has_rare_values(half)
        is_copy = _confirmed_by_targets(equal, is_copy, targets)
        if is_copy.any():
            groupings.append(ungrouped(equal, ~is_copy))
    return groupings


def _has_rare_values(values: Numbers) -> NDArray[np.bool_]:
    """Return which rows have rare values in most of their columns.

    Rows that share mostly zeros, upper limits or missing values are no evidence of copying.
    """
    rare = np.zeros(len(values), np.int64)
    for column in values.T:
        codes, _ = pd.factorize(column, use_na_sentinel=False)
        rare += (np.bincount(codes)[codes] < _RARE_SHARE * len(values)) & ~np.isnan(column)
    return np.greater(2 * rare, values.shape[1])


def _confirmed_by_targets(
    equal: Indices, is_copy: NDArray[np.bool_], targets: Targets
) -> NDArray[np.bool_]:
    """Confirm the marked rows as copies if, all in all, they repeat their targets too.

    Coarse inputs that depend on each other, such as a town and its county, also repeat beyond
    chance. Unlike copies, those rows differ in their targets.
    """
    is_copy = is_copy & (np.bincount(equal)[equal] <= LARGEST_SHARE * len(equal))
    rows, firsts = _pairs(equal)
    if targets.are_repeated_in((rows[is_copy[rows]], firsts[is_copy[rows]])):
        return is_copy
    return np.zeros_like(is_copy)


def _pairs(labels: Indices) -> Pairs:
    """Pair each further row of a group with the group's first row."""
    firsts = first_rows(labels)[labels]
    rows = np.flatnonzero(firsts != np.arange(len(labels)))
    return rows, firsts[rows]


def _vectors(values: Numbers, is_continuous: NDArray[np.bool_]) -> Numbers:
    """Return vectors in which a usual difference in any one column has a length near 1.

    Continuous columns are standardised. Each value of any other column stands for a random point,
    so that two different values are never near, and a rare one is never far.
    """
    generator = np.random.default_rng(0)
    vectors = values.compress(is_continuous, axis=1)
    sample = pd.DataFrame(vectors[:: max(1, len(values) // _SAMPLE)])
    vectors -= sample.mean().fillna(0).to_numpy()
    vectors /= np.where(sample.std() > 0, sample.std(), 1)
    vectors[np.isnan(vectors)] = 0
    if vectors.shape[1] > _MOST_DIMENSIONS:
        projection = generator.standard_normal((vectors.shape[1], _MOST_DIMENSIONS))
        vectors = vectors @ (projection / np.sqrt(_MOST_DIMENSIONS))
    discrete = np.flatnonzero(~is_continuous)
    if len(discrete) == 0:
        return vectors

    dimensions = min(max(_FEWEST_DISCRETE_DIMENSIONS, len(discrete)), _MOST_DISCRETE_DIMENSIONS)
    sums = np.zeros((len(values), dimensions))
    for place in discrete:
        codes, levels = pd.factorize(values[:, place], use_na_sentinel=False)
        points = generator.standard_normal((len(levels), dimensions))
        # Random points are nearly orthogonal, so at this length they lie about 1 apart.
        points /= np.sqrt(2) * np.linalg.norm(points, axis=1, keepdims=True)
        sums += points[codes]
    return np.hstack([vectors, sums])
