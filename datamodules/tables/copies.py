"""Finds the rows of a table that are copies of each other, as opposed to natural repeats."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import pdtrc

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
from datamodules.tables.cells import FEW, MOSTLY
from datamodules.tables.resemblance import Pairs, Targets

_SAMPLE = 10_000
_MOST_DIMENSIONS = 128
_MANY_COLUMNS = 20
"""Among so many discrete inputs, two rows that differ in only one or two are near-copies."""
_ENOUGH_CONTINUOUS = 3
"""So many continuous columns identify a row by themselves."""
_HALVES, _WIDEST_HALF = 4, 8
_RARE_SHARE = 0.05
_FEWEST_PER_CLASS = 2
"""Where a class is not even so many groups, the groups are the classes themselves."""
_FALSE_DISCOVERY_RATE = 0.2
LARGEST_SHARE = 0.1
"""Discrete inputs that more than this share of the rows have are a common case, not a copy."""


def copied_rows(
    columns: Sequence[Column], values: Numbers, targets: Targets, times: Numbers | None
) -> Indices:
    """Group the rows of `values` that are copies or near-copies.

    A row may be stored again under another date, or with another tag. So dates and `times` are
    compared last, as are the discrete columns where there are enough continuous ones. They tell
    rows apart if the targets differ too, as when one shop's sales are recorded every day.
    """
    sample = values[:: max(1, len(values) // _SAMPLE)]
    is_continuous = np.array(
        [
            column.kind == "number" and len(pd.unique(sample[:, place])) > FEW
            for place, column in enumerate(columns)
        ]
    )
    is_first = is_continuous
    if is_continuous.sum() < _ENOUGH_CONTINUOUS:
        is_first = np.array([column.kind != "date" for column in columns])
    if not is_first.any():
        return np.arange(len(values))

    first = values if is_first.all() else values.compress(is_first, axis=1)
    copies = _copies(first, is_continuous[is_first], targets)
    last = [*values[:, ~is_first].T] if times is None else [*values[:, ~is_first].T, times]
    # On a split by time, a copy costs a training row, so there the targets must be the very same.
    agree = targets.are_alike_in if times is None else targets.are_repeated_in
    if last and has_groups(copies) and not agree(_pairs(copies)):
        copies = equal_rows(np.column_stack([copies, *last]))
    if is_continuous.sum() >= _ENOUGH_CONTINUOUS:
        copies = join(copies, *_edited_copies(first, targets, known=copies.max() + 1))
    if targets.are_classes:
        has_few_groups = copies.max() < _FEWEST_PER_CLASS * (targets.values.max() + 1)
        if has_few_groups and grouped_rows(copies).mean() > MOSTLY:
            return np.arange(len(values))
    return copies


def _copies(values: Numbers, is_continuous: NDArray[np.bool_], targets: Targets) -> Indices:
    continuous = int(is_continuous.sum())
    equal = equal_rows(values)
    distinct, is_copy = values, np.zeros(len(values), bool)
    if has_groups(equal):
        distinct = values[first_rows(equal)]
        is_copy = _exact_copies(values, equal, targets, is_continuous)

    labels = equal
    if continuous or len(is_continuous) >= _MANY_COLUMNS:
        near = find_near_copies(_vectors(distinct, is_continuous), continuous)
        is_copy |= grouped_rows(near)[equal]
        labels = near[equal]
    return ungrouped(labels, ~is_copy)


def _exact_copies(
    values: Numbers, equal: Indices, targets: Targets, is_continuous: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return which rows repeat, where their repeats are not natural."""
    firsts = first_rows(equal)
    if is_continuous.tolist() == [True]:
        # One rounded measurement repeats by nature, and so does a target that it determines.
        is_copy = grouped_rows(equal) & (not targets.follow(values[:, 0], firsts))
    else:
        is_copy = _repeated_beyond_chance(_without_one_hot(values, firsts), equal)
    sample = pd.DataFrame(values[firsts[:_SAMPLE]])
    is_precise = is_continuous & (sample.nunique() > len(sample) / 2)
    if is_precise.sum() >= 2:
        return is_copy
    return _with_one_target(equal, is_copy, targets)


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


def _edited_copies(values: Numbers, targets: Targets, known: int) -> list[Indices]:
    """Group the rows that agree in half of their continuous columns, and in their targets.

    In such a copy some cells have been changed or emptied. There is one grouping for each of
    several halves that leaves fewer groups than are `known` already.
    """
    count = values.shape[1]
    width, groupings = min(max(2, count // 2), _WIDEST_HALF), []
    hashes: dict[int, NDArray[np.uint64]] = {}
    for start in np.unique(np.arange(_HALVES) * count // _HALVES):
        places = (start + np.arange(width)) % count
        for place in set(places) - hashes.keys():
            hashes[place] = pd.util.hash_array(values[:, place] + 0.0) * np.uint64(2 * place + 1)
        keys = np.sum([hashes[place] for place in places], axis=0)
        if np.count_nonzero(np.diff(np.sort(keys))) + 1 >= known:
            continue
        half, equal = values[:, places], pd.factorize(keys)[0].astype(np.int64)
        is_copy = _repeated_beyond_chance(half, equal) & _has_rare_values(half)
        if (is_copy := _with_one_target(equal, is_copy, targets)).any():
            groupings.append(ungrouped(equal, ~is_copy))
    return groupings


def _has_rare_values(values: Numbers) -> NDArray[np.bool_]:
    """Rows that share mostly zeros, limits or missing values are no evidence of copying."""
    rare = np.zeros(len(values), np.int64)
    for column in values.T:
        codes, _ = pd.factorize(column, use_na_sentinel=False)
        rare += (np.bincount(codes)[codes] < _RARE_SHARE * len(values)) & ~np.isnan(column)
    return np.greater(2 * rare, values.shape[1])


def _with_one_target(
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


def _repeated_beyond_chance(values: Numbers, equal: Indices) -> NDArray[np.bool_]:
    """Return which rows repeat far more often than they would if the columns were independent."""
    firsts, sizes = first_rows(equal), np.bincount(equal)
    repeated = np.flatnonzero(sizes > 1)
    expected = np.full(len(repeated), len(values) - 1.0)
    for column in values.T:
        codes, _ = pd.factorize(column, use_na_sentinel=False)
        sharing = np.bincount(codes)[codes[firsts[repeated]]]
        # A value that only a row's own repeats have is as likely as any two distinct rows agree.
        counts = np.bincount(codes[firsts])
        agreeing = (counts * (counts - 1)).sum() / len(firsts) ** 2
        expected *= np.where(
            sharing == sizes[repeated], agreeing, (sharing - 1) / (len(values) - 1)
        )
    repeats = sizes[repeated] - 1
    # A whole table may have been repeated, though no single row would prove it. By chance, about
    # a third of the distinct rows at most would repeat so often.
    if len(sizes) > FEW and np.count_nonzero(repeats > 1.5 * expected) > 2 / 3 * len(sizes):
        return grouped_rows(equal)
    p_values = np.ones(len(sizes))
    p_values[repeated] = np.where(repeats > 3 * expected, pdtrc(repeats - 1, expected), 1)
    # The procedure of Benjamini and Hochberg (1995), since every distinct row is tested.
    ordered = np.sort(p_values)
    passing = ordered[ordered <= _FALSE_DISCOVERY_RATE * np.arange(1, len(sizes) + 1) / len(sizes)]
    is_beyond: NDArray[np.bool_] = p_values[equal] <= passing.max(initial=-1)
    return is_beyond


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

    dimensions = min(max(8, len(discrete)), _MOST_DIMENSIONS // 2)
    sums = np.zeros((len(values), dimensions))
    for place in discrete:
        codes, levels = pd.factorize(values[:, place], use_na_sentinel=False)
        points = generator.standard_normal((len(levels), dimensions))
        points /= np.sqrt(2) * np.linalg.norm(points, axis=1, keepdims=True)
        sums += points[codes]
    return np.hstack([vectors, sums])
