"""Rules that divide a table's rows into training, validation and test rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Split(NamedTuple):
    """Row numbers, each shaped (seeds, rows)."""

    train: NDArray[np.int64]
    validation: NDArray[np.int64]
    test: NDArray[np.int64]


@dataclass(frozen=True)
class Resampled:
    """The protocol of the UCI benchmark (Hernández-Lobato and Adams 2015).

    Seed i takes the i-th shuffle of one generator. Its last 10% test, and the last 20% of the
    rest validate. On the UCI sets these are the published splits.
    """

    published: int | None = None

    def __call__(self, rows: int, seeds: Sequence[int]) -> Split:
        known = round(0.9 * rows)
        return _cut(np.stack([_shuffle(rows, seed) for seed in seeds]), int(0.8 * known), known)


@dataclass(frozen=True)
class Fixed:
    """The table's own order, for every seed: training rows, then validation, then test."""

    validation: int
    test: int

    def __call__(self, rows: int, seeds: Sequence[int]) -> Split:
        order = np.broadcast_to(np.arange(rows), (len(seeds), rows))
        return _cut(order, rows - self.test - self.validation, rows - self.test)


def _shuffle(rows: int, seed: int) -> NDArray[np.int64]:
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


def _cut(order: NDArray[np.int64], validation_start: int, test_start: int) -> Split:
    return Split(*np.split(order, [validation_start, test_start], axis=1))
