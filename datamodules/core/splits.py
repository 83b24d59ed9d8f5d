"""Rules that divide a table's rows into training, validation and test rows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from datamodules.core.seeding import Member

Indices = NDArray[np.int64]

PART_NAMES = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}
"""What people call the parts, in a column or as folders."""


class Split(NamedTuple):
    """Row numbers, each shaped (seeds, rows)."""

    train: Indices
    validation: Indices
    test: Indices


@dataclass(frozen=True)
class Resampled:
    """The protocol of the UCI benchmark (Hernández-Lobato and Adams 2015).

    Seed i takes the i-th shuffle of one generator. Its last 10% test, and the last 20% of the
    rest validate. On the UCI sets these are the published splits.
    """

    published: int | None = None

    def __call__(self, rows: int, seeds: Sequence[int]) -> Split:
        return _cut(np.stack([_shuffle(rows, seed) for seed in seeds]), *_usual_starts(rows))


@dataclass(frozen=True)
class Fixed:
    """The table's own order, for every seed: training rows, then validation, then test."""

    validation: int
    test: int

    def __call__(self, rows: int, seeds: Sequence[int]) -> Split:
        order = np.broadcast_to(np.arange(rows), (len(seeds), rows))
        return _cut(order, rows - self.test - self.validation, rows - self.test)


@dataclass(frozen=True, eq=False)
class _ByLabel:
    labels: Indices
    """One for each row."""

    def __repr__(self) -> str:
        """It is part of the table's digest."""
        content = np.ascontiguousarray(self.labels, np.int64).data
        return f"{type(self).__name__}({hashlib.sha256(content).hexdigest()})"


class Stratified(_ByLabel):
    """The shares of `Resampled`, with each label spread evenly over the parts."""

    def __call__(self, rows: int, seeds: Sequence[int]) -> Split:
        return _cut(np.stack([self._order(seed) for seed in seeds]), *_usual_starts(rows))

    def _order(self, seed: int) -> Indices:
        generator, counts = _generator(seed), np.bincount(self.labels)
        shuffled = generator.permutation(len(self.labels))
        by_label = shuffled[np.argsort(self.labels[shuffled], kind="stable")]
        labels = self.labels[by_label]
        rank = np.arange(len(labels)) - (np.cumsum(counts) - counts)[labels]
        place = (rank + generator.random(len(counts))[labels]) / counts[labels]
        return by_label[np.argsort(place, kind="stable")]


class Grouped(_ByLabel):
    """Rows with one label stay together. The parts' sizes differ by seed, so seeds cannot stack."""

    def __call__(self, rows: int, seeds: Sequence[int]) -> Split:
        (seed,) = set(seeds)
        parts = _parts_in_order(_generator(seed).permutation(self.labels.max() + 1)[self.labels])
        return Assigned(parts)(rows, seeds)


class Assigned(_ByLabel):
    """Each row's label is its part for every seed: 0 trains, 1 validates and 2 tests."""

    @classmethod
    def by_time(cls, times: NDArray[Any]) -> Self:
        return cls(_parts_in_order(times))

    @classmethod
    def completed(cls, parts: Indices) -> Self:
        """If no row validates, a fifth of the training rows do."""
        parts = parts.copy()
        if not (parts == 1).any():
            training = _generator(0).permutation(np.flatnonzero(parts == 0))
            parts[training[: max(1, len(training) // 5)]] = 1
        return cls(parts)

    def __call__(self, rows: int, seeds: Sequence[int]) -> Split:
        # Shuffled, since a check reads only the first validation rows.
        parts = (_generator(0).permutation(np.flatnonzero(self.labels == i)) for i in range(3))
        return Split(*(np.broadcast_to(part, (len(seeds), len(part))) for part in parts))


class Gaps(_ByLabel):
    """The gap splits of Foong et al. (2019): the middle third of one feature's values tests.

    The labels are the rows' ranks, (features, rows), and the seeds take the features in turn. A
    fifth of the other rows validate, so no choice is made in the gap.
    """

    def __call__(self, rows: int, seeds: Sequence[int]) -> Split:
        known = rows - rows // 3
        return _cut(np.stack([self._order(seed, known) for seed in seeds]), int(0.8 * known), known)

    def _order(self, seed: int, known: int) -> Indices:
        generator, ranks = _generator(seed), self.labels[seed % len(self.labels)]
        ordered = np.lexsort((generator.permutation(len(ranks)), ranks))
        low, middle, high = np.split(ordered, [known // 2, known // 2 + len(ranks) - known])
        return np.concatenate([generator.permutation(np.concatenate([low, high])), middle])


Rule = Resampled | Fixed | Stratified | Grouped | Assigned | Gaps


def _usual_starts(rows: int) -> tuple[int, int]:
    known = round(0.9 * rows)
    return int(0.8 * known), known


def _parts_in_order(keys: NDArray[Any]) -> Indices:
    """The lowest keys train and the highest test. Equal keys stay together; no part is empty."""
    _, ranks, counts = np.unique(keys, return_inverse=True, return_counts=True)
    before = np.cumsum(counts) - counts
    validation, test = (int(abs(before - start).argmin()) for start in _usual_starts(len(keys)))
    test = max(test, 2)
    validation = min(max(validation, 1), test - 1)
    return np.digitize(ranks, [validation, test]).astype(np.int64)


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(Member(seed).seed_for("split"))


def _shuffle(rows: int, seed: int) -> Indices:
    states, generator = _states(rows), np.random.RandomState()
    while len(states) <= seed:
        generator.set_state(states[-1])
        generator.choice(rows, rows, replace=False)
        states.append(generator.get_state())
    generator.set_state(states[seed])
    return generator.choice(rows, rows, replace=False)


@cache
def _states(rows: int) -> list[Any]:
    """The generator's state before each shuffle so far, so that no seed replays the others."""
    return [np.random.RandomState(1).get_state()]


def _cut(order: Indices, validation_start: int, test_start: int) -> Split:
    return Split(*np.split(order, [validation_start, test_start], axis=1))
