"""The datamodule's batches, read many at a time, since one step is too short to repay a call."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from datamodules.core.datamodule import HELDOUT_ORDER, TRAIN_ORDER, Batch, Order
from datamodules.core.splits import Indices
from datamodules.tables.datamodule import TableStack
from study.config.schema import Heldout

_MOST_STEPS = 50
_MOST_IN_A_BLOCK = 1 << 16  # Inputs of one member.
_MOST_HELD = 1 << 23  # Inputs of all members.


class Block(NamedTuple):
    """Several steps' batches, as (members, batches, rows, ...)."""

    steps: range
    train: Batch
    heldout: Batch | None
    """For those of the steps at which the rates step too."""


class Reader:
    """It encodes the rows once if they are few enough to hold, and else each time."""

    def __init__(self, data: TableStack, rows: Indices, size: int, purpose: str) -> None:
        self.data, self.held = data, None
        if rows.size * data.input.shape[0] <= _MOST_HELD:
            self.held = [part.flatten(0, 1) for part in data.batch(rows)]
            rows = np.arange(rows.size).reshape(rows.shape)
        self.order = Order(rows, size, data.members, purpose)

    def __call__(self, batches: int) -> Batch:
        rows = self.order.take(batches)
        if self.held:
            x, y = (part.index_select(0, torch.from_numpy(rows.ravel())) for part in self.held)
        else:
            x, y = self.data.batch(rows)
        shape = len(rows), batches, self.order.size
        return x.reshape(*shape, -1), y.reshape(shape)


def blocks(data: TableStack, heldout: Heldout | None, due: set[int]) -> Iterator[Block]:
    """A block ends at each step that is due."""
    train = Reader(data, data.train_rows, data.loading.batch_size, TRAIN_ORDER)
    validation = heldout and Reader(data, data.heldout_rows, int(heldout.rows), HELDOUT_ORDER)
    fitting = _MOST_IN_A_BLOCK // (train.order.size * data.input.shape[0])
    length = max(1, min(_MOST_STEPS, fitting))
    for start, end in pairwise([0, *sorted(due)]):
        for first in range(start, end, length):
            steps = range(first, min(first + length, end))
            count = sum(step % heldout.every == 0 for step in steps) if heldout else 0
            for_rates = validation(count) if validation and count else None
            yield Block(steps, train(len(steps)), for_rates)
