"""The datamodule's batches, read many at a time, since one step is too short to repay a call."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import torch

from datamodules.core.datamodule import HELDOUT_ORDER, TRAIN_ORDER, Batch, DataModule, Order
from datamodules.tables.datamodule import TableStack
from study.config.sections import Heldout

_MOST_STEPS = 50
_MOST_IN_A_BLOCK = 1 << 16
"""The most input values of one member in a block."""
_MOST_UPDATES = 1 << 22
"""The most updates of single weights in a block, so that progress and stops are timely."""
_MOST_HELD = 1 << 23
"""A table is encoded only once if all members together have no more input values than this."""


class Block(NamedTuple):
    """The batches of several consecutive steps, as tensors (members, batches, rows, ...)."""

    steps: range
    train: Batch
    heldout: Batch | None
    """Validation batches for those of the steps at which the rates step too."""
    logits: torch.Tensor | None = None
    """The logits that a schedule sets after each step, (members, steps, layers)."""


def blocks(
    data: DataModule, heldout: Heldout | None, due: set[int], weights: int
) -> Iterator[Block]:
    """Yield the blocks of a whole training.

    A block ends at each step that is `due`, and is short for a stack of many `weights`.
    """
    train = _reader(data, None)
    validation = _reader(data, int(heldout.rows)) if heldout else None
    inputs = data.loading.batch_size * data.input.shape[0]
    length = max(1, min(_MOST_STEPS, _MOST_IN_A_BLOCK // inputs, _MOST_UPDATES // weights))
    for start, end in pairwise([0, *sorted(due)]):
        for first in range(start, end, length):
            steps = range(first, min(first + length, end))
            count = sum(step % heldout.every == 0 for step in steps) if heldout else 0
            for_rates = validation(count) if validation and count else None
            yield Block(steps, train(len(steps)), for_rates)


def _reader(data: DataModule, heldout_size: int | None) -> Callable[[int], Batch]:
    """Return a function that reads the next so many batches.

    They are of validation rows if `heldout_size` is given, and else of training rows.
    """
    rows = data.validation_subset if heldout_size else data.train_rows
    if isinstance(data, TableStack) and rows.size * data.input.shape[0] <= _MOST_HELD:
        purpose = HELDOUT_ORDER if heldout_size else TRAIN_ORDER
        places = np.arange(rows.size).reshape(rows.shape)
        order = Order(places, heldout_size or data.loading.batch_size, data.members, purpose)
        return partial(_from_memory, data.batch(rows), order)
    stream = data.heldout_batches(heldout_size) if heldout_size else data.train_batches()
    return partial(_from_stream, stream)


def _from_memory(encoded: Batch, order: Order, count: int) -> Batch:
    places = torch.from_numpy(order.take(count).ravel())
    x, y = (part.flatten(0, 1).index_select(0, places) for part in encoded)
    shape = len(encoded[0]), count, order.size
    return x.view(*shape, -1), y.view(shape)


def _from_stream(stream: Iterator[Batch], count: int) -> Batch:
    x, y = (torch.stack(parts, dim=1) for parts in zip(*islice(stream, count), strict=True))
    return x, y
