"""Rules that divide a dataset's rows into training, validation and test rows.

A rule is called with the number of rows and a list of seeds, and returns a `Split`. Its class name
and its fields are part of the dataset's digest.

Example:
    >>> split = Resampled()(rows=100, seeds=[0, 1])
    >>> split.train.shape, split.validation.shape, split.test.shape
    ((2, 72), (2, 18), (2, 10))
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from datamodules.core.errors import InputError
from datamodules.core.seeding import Member

Indices = NDArray[np.int64]

PARTS = TRAIN, VALIDATION, TEST = 0, 1, 2
"""The labels of the three parts of a split."""
UNUSED = -1
"""The label of a row that belongs to no part."""
PART_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
"""The names that people give the parts, in a column or as folders."""

_NON_TEST_SHARE = 0.9
_TRAIN_SHARE = 0.8
"""The share of the non-test rows that train. The others validate."""
_MOST_EXCHANGES, _CANDIDATES = 30, 300
"""Bounds on the search of `_resize`: its steps, and the groups that it tries on each side."""
_FEWEST_TO_EXCHANGE = 3


class Split(NamedTuple):
    """The row numbers of the three parts, each shaped (seeds, rows)."""

    train: Indices
    validation: Indices
    test: Indices


@dataclass(frozen=True)
class Resampled:
    """A new random split for each seed, as in the UCI benchmark (Hernández-Lobato and Adams 2015).

    Seed i takes the i-th shuffle of one generator. Its last 10% test, and the last 20% of the
    rest validate. On the UCI sets these are the published splits.
    """

    published: int | None = None
    """The number of seeds whose splits a benchmark has published, if it has."""

    def __call__(self, rows: int, seeds: Sequence[int]) -> Split:
        return _cut(np.stack([_shuffle(rows, seed) for seed in seeds]), *_usual_starts(rows))


@dataclass(frozen=True)
class Fixed:
    """One split for all seeds, in the rows' own order: training, then validation, then test."""

    validation: int
    """The number of validation rows."""
    test: int
    """The number of test rows."""

    def __call__(self, rows: int, seeds: Sequence[int]) -> Split:
        order = np.broadcast_to(np.arange(rows), (len(seeds), rows))
        return _cut(order, rows - self.test - self.validation, rows - self.test)


@dataclass(frozen=True, eq=False)
class _ByLabel:
    labels: Indices
    """One label for each row. Each subclass says what the labels mean."""


class Stratified(_ByLabel):
    """A new random split for each seed, with each label (class) spread evenly over the parts.

    The parts are as large as those of `Resampled`.
    """

    def __call__(self, rows: int, seeds: Sequence[int]) -> Split:
        orders = [_spread_evenly(self.labels, seed) for seed in seeds]
        return _cut(np.stack(orders), *_usual_starts(rows))


@dataclass(frozen=True, eq=False)
class Grouped(_ByLabel):
    """A new random split for each seed, in which rows with the same label (group) stay together.

    Where the groups allow it, every seed's parts are as large as those of seed 0, so that all
    seeds train as one stack.
    """

    strata: Indices | None = None
    """Each row's class, if the classes are to be spread evenly over the parts."""

    def __call__(self, rows: int, seeds: Sequence[int]) -> Split:
        return _stacked([_rows_by_part(self._parts(seed)) for seed in seeds])

    def _parts(self, seed: int) -> Indices:
        order, parts = self._dealt(seed)
        if seed != 0:
            for part in (TEST, VALIDATION):
                _resize(parts, self._sizes[order], part, self._part_sizes[part])
        by_group = np.empty_like(parts)
        by_group[order] = parts
        return by_group[self.labels]

    def _dealt(self, seed: int) -> tuple[Indices, Indices]:
        """Return the groups in the seed's order, and the part that each of them falls into."""
        strata = np.zeros_like(self._sizes)
        if self.strata is not None:
            strata[self.labels] = self.strata
        order = _spread_evenly(strata, seed)
        return order, _cut_between_groups(self._sizes[order], *_usual_starts(len(self.labels)))

    @cached_property
    def _sizes(self) -> Indices:
        return np.bincount(self.labels)

    @cached_property
    def _part_sizes(self) -> list[int]:
        order, parts = self._dealt(0)
        return [int(self._sizes[order][parts == part].sum()) for part in PARTS]


class Assigned(_ByLabel):
    """One split for all seeds, in which each row's label is its part, or `UNUSED`."""

    @classmethod
    def by_time(cls, times: NDArray[Any]) -> Self:
        """Return the split that trains on the earliest rows and tests on the latest.

        Rows with the same time stay together.
        """
        _, ranks, counts = np.unique(times, return_inverse=True, return_counts=True)
        return cls(_cut_between_groups(counts, *_usual_starts(len(times)))[ranks])

    @classmethod
    def completed(cls, parts: Indices, groups: Indices | None = None) -> Self:
        """Make a split of the parts that a user has named, in which no group is in two parts.

        A group's rows are used only in the last part that has any, so the test set stays as it was
        named. If no row validates, a fifth of the training groups do.
        """
        groups = np.arange(len(parts)) if groups is None else groups
        last_part = np.full(groups.max() + 1, TRAIN)
        np.maximum.at(last_part, groups, parts)
        parts = np.where(parts == last_part[groups], parts, UNUSED)
        training = np.unique(groups[parts == TRAIN])
        if len(training) < 2:
            raise InputError(
                "Nearly every training example has a copy, or another of its group, among the "
                "validation and test examples. Too few others are left to train on."
            )
        if not (parts == VALIDATION).any():
            validating = _generator(0).permutation(training)[: max(1, len(training) // 5)]
            parts[np.isin(groups, validating)] = VALIDATION
        return cls(parts)

    def __call__(self, rows: int, seeds: Sequence[int]) -> Split:
        parts = _rows_by_part(self.labels)
        return Split(*(np.broadcast_to(part, (len(seeds), len(part))) for part in parts))


class Gaps(_ByLabel):
    """The gap splits of Foong et al. (2019), which test on the middle third of one feature.

    The labels are the rows' ranks, (features, rows), and the seeds take the features in turn. A
    fifth of the other rows validate, so no choice is made in the gap.
    """

    def __call__(self, rows: int, seeds: Sequence[int]) -> Split:
        non_test = rows - rows // 3
        orders = np.stack([self._order(seed, non_test) for seed in seeds])
        return _cut(orders, int(_TRAIN_SHARE * non_test), non_test)

    def _order(self, seed: int, non_test: int) -> Indices:
        """Return the rows outside the seed's gap in random order, and then those within it."""
        generator, ranks = _generator(seed), self.labels[seed % len(self.labels)]
        ordered = np.lexsort((generator.permutation(len(ranks)), ranks))
        low, middle, high = np.split(
            ordered, [non_test // 2, non_test // 2 + len(ranks) - non_test]
        )
        return np.concatenate([generator.permutation(np.concatenate([low, high])), middle])


@dataclass(frozen=True, eq=False)
class GroupedGaps:
    """Gap splits in which each group stays together, at the mean rank of its rows."""

    ranks: Indices
    """Each row's rank in each feature, shaped (features, rows)."""
    groups: Indices

    def __call__(self, rows: int, seeds: Sequence[int]) -> Split:
        return _stacked([_rows_by_part(self._parts(seed)) for seed in seeds])

    def _parts(self, seed: int) -> Indices:
        generator, sizes = _generator(seed), np.bincount(self.groups)
        means = np.bincount(self.groups, self.ranks[seed % len(self.ranks)]) / sizes
        ordered = np.lexsort((generator.permutation(len(sizes)), means))
        thirds = _cut_between_groups(sizes[ordered], sizes.sum() // 3, 2 * sizes.sum() // 3)
        outside = generator.permutation(ordered[thirds != 1])
        parts = np.full(len(sizes), TEST)
        parts[outside] = TRAIN
        parts[outside[: max(1, len(outside) // 5)]] = VALIDATION
        return parts[self.groups]


Rule = Resampled | Fixed | Stratified | Grouped | Assigned | Gaps | GroupedGaps
"""Any rule for splitting."""


def _usual_starts(rows: int) -> tuple[int, int]:
    """Return where the validation and the test rows start in a split of 72%, 18% and 10%."""
    test_start = round(_NON_TEST_SHARE * rows)
    return int(_TRAIN_SHARE * test_start), test_start


def _spread_evenly(labels: Indices, seed: int) -> Indices:
    """Return a random order in which each label's examples are evenly spaced."""
    generator, counts = _generator(seed), np.bincount(labels)
    shuffled = generator.permutation(len(labels))
    by_label = shuffled[np.argsort(labels[shuffled], kind="stable")]
    labels = labels[by_label]
    rank = np.arange(len(labels)) - (np.cumsum(counts) - counts)[labels]
    place = (rank + generator.random(len(counts))[labels]) / counts[labels]
    return by_label[np.argsort(place, kind="stable")]


def _cut_between_groups(sizes: Indices, second_start: int, third_start: int) -> Indices:
    """Cut groups of these sizes into three runs, near these rows, and number each group's run.

    No run is empty.
    """
    before = np.cumsum(sizes) - sizes
    third = max(int(abs(before - third_start).argmin()), 2)
    second = min(max(int(abs(before - second_start).argmin()), 1), third - 1)
    return np.digitize(np.arange(len(sizes)), [second, third]).astype(np.int64)


def _resize(parts: Indices, sizes: Indices, part: int, wanted: int) -> None:
    """Exchange groups between this part and the training part, until it has `wanted` rows.

    A part of very few groups is left as it is. Only a few sets of groups would have the wanted
    size, so the seeds would all test on the same ones.
    """
    for _ in range(_MOST_EXCHANGES):
        inside, outside = np.flatnonzero(parts == part), np.flatnonzero(parts == TRAIN)
        shortfall = wanted - sizes[inside].sum()
        if shortfall == 0 or len(inside) < _FEWEST_TO_EXCHANGE:
            return
        # The first candidate on each side is no group at all, so that one group can move alone.
        inside, outside = inside[:_CANDIDATES], outside[::-1][:_CANDIDATES]
        gains = np.append(0, sizes[outside])[:, None] - np.append(0, sizes[inside])
        entering, leaving = np.unravel_index(abs(shortfall - gains).argmin(), gains.shape)
        if not (entering or leaving):
            return
        if entering:
            parts[outside[entering - 1]] = part
        if leaving:
            parts[inside[leaving - 1]] = TRAIN


def _rows_by_part(parts: Indices) -> list[Indices]:
    """Return each part's rows, shuffled, since validation may read only the first of them."""
    return [_generator(0).permutation(np.flatnonzero(parts == part)) for part in PARTS]


def _stacked(by_seed: Sequence[Sequence[Indices]]) -> Split:
    """Join the parts of seeds whose parts have the same sizes."""
    return Split(*(np.stack(part) for part in zip(*by_seed, strict=True)))


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(Member(seed).seed_for("split"))


def _shuffle(rows: int, seed: int) -> Indices:
    """Return shuffle number `seed` of the generator that the UCI benchmark's splits come from."""
    states, generator = _states(rows), np.random.RandomState()
    while len(states) <= seed:
        generator.set_state(states[-1])
        generator.choice(rows, rows, replace=False)
        states.append(generator.get_state())
    generator.set_state(states[seed])
    return generator.choice(rows, rows, replace=False)


@cache
def _states(rows: int) -> list[Any]:
    """Return the cached list of the generator's states before each shuffle, which grows in use."""
    return [np.random.RandomState(1).get_state()]


def _cut(order: Indices, validation_start: int, test_start: int) -> Split:
    return Split(*np.split(order, [validation_start, test_start], axis=1))
