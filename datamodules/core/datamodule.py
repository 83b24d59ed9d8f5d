"""The base class of datamodules, which give a training its training and validation batches.

It uses the method names of a LightningDataModule, but not Lightning, which is slow to import.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from datamodules.core.columns import Column
from datamodules.core.descriptions import Input, LoaderSettings
from datamodules.core.scaling import Scaler
from datamodules.core.seeding import Member
from datamodules.core.splits import Indices
from datamodules.core.transfer import CPU, sent

Batch = tuple[Tensor, Tensor]
"""A batch's inputs and targets, each with one example along the first axis."""

TRAIN_ORDER, HELDOUT_ORDER = "order", "heldout order"
"""The names of the two shuffled streams of batches. They seed the streams' random generators."""


@dataclass(frozen=True)
class Batches:
    """An iterable over the first `count` batches of a stream, which serves as a DataLoader.

    A whole training is one epoch of it, since epoch boundaries cost time.
    """

    stream: Callable[[], Iterator[Batch]]
    count: int

    def __iter__(self) -> Iterator[Batch]:
        return itertools.islice(self.stream(), self.count)

    def __len__(self) -> int:
        return self.count


@dataclass(frozen=True)
class Preprocessing:
    """The preprocessing that was fitted to the training rows, which a saved model stores."""

    tensors: dict[str, Tensor]
    """The fitted values by name, such as `target.mean` and `features.scale`."""
    columns: tuple[Column, ...] = ()
    fingerprint: str = ""
    """The digest of the features in the user's file, if the rows came from one."""
    size: tuple[int, int] | None = None
    """The width and height that images are resized to."""


class Order:
    """An endless shuffled order of rows for each member, in which each row comes once per epoch.

    The next epoch fills up an epoch's last batch, so all batches have the same size.

    Args:
        rows: Row numbers, shaped (members, rows), or (rows,) for one member.
        size: The batch size. It is reduced to the number of rows if there are fewer.
        members: The members, each of which has a random generator of its own.
        purpose: The name of the stream, such as `TRAIN_ORDER`.
    """

    def __init__(self, rows: Indices, size: int, members: Sequence[Member], purpose: str) -> None:
        self._rows = np.atleast_2d(rows)
        self.size = min(size, self._rows.shape[1])
        self._generators = [np.random.default_rng(member.seed_for(purpose)) for member in members]
        self._queue = self._rows[:, :0]

    def take(self, batches: int) -> Indices:
        """Return the rows of the next batches end to end, shaped (members, batches * size)."""
        count = batches * self.size
        epochs = math.ceil((count - self._queue.shape[1]) / self._rows.shape[1])
        if epochs > 0:
            shuffled = [
                generator.permuted(np.tile(rows, (epochs, 1)), axis=1).ravel()
                for generator, rows in zip(self._generators, self._rows, strict=True)
            ]
            self._queue = np.hstack([self._queue, shuffled])
        taken, self._queue = self._queue[:, :count], self._queue[:, count:]
        return taken


class DataModule(ABC):
    """The training and validation batches of one seed. It has no access to test examples.

    `Dataset.datamodule` returns one for a single network, which is called a member.
    `Dataset.stacked` returns one for several members that train side by side, and each of its
    tensors has a leading member axis.

    This class decides which rows go into each batch, and a subclass turns rows into tensors. A
    subclass must set `input`, and implement `in_order` and `batch_for_step`. For a regression it
    also sets `target_scaler`, and gives standardised targets.

    Args:
        train: The row numbers of the training examples, shaped (rows,). Those of a table are shaped
            (members, rows).
        heldout: The row numbers of the validation examples, in the same form.
        members: The networks that the batches are for.
        loading: The number of steps, the batch size and other settings of the training.

    Example:
        >>> class Squares(DataModule):
        ...     input = Input(shape=(1,))
        ...
        ...     def in_order(self, rows):
        ...         x = torch.tensor(rows).float()
        ...         yield x[:, None], x**2
        ...
        ...     def batch_for_step(self, rows, purpose, step):
        ...         return next(self.in_order(rows[0]))
        >>> loading = LoaderSettings(steps=2, batch_size=4, validation_rows=10)
        >>> data = Squares(np.arange(8), np.arange(8, 10), [Member(seed=0)], loading)
        >>> [tuple(x.shape) for x, y in data.train_dataloader()]
        [(4, 1), (4, 1)]
    """

    input: Input
    """The shape and type of one example's input."""
    target_scaler: Scaler | None = None
    """The scaler that standardises a regression's targets, or None for other tasks."""

    def __init__(
        self, train: Indices, heldout: Indices, members: Sequence[Member], loading: LoaderSettings
    ) -> None:
        self.members, self.loading = tuple(members), loading
        if loading.train_rows:
            drawn = np.stack(
                [
                    _in_random_order(member, rows)[: loading.train_rows]
                    for member, rows in zip(members, np.atleast_2d(train), strict=True)
                ]
            )
            train = drawn if train.ndim == 2 else drawn[0]
        self.train_rows = np.hstack([train, heldout]) if loading.refit else train
        places = np.arange(heldout.shape[-1])
        for_calibration = evenly_spaced(places, min(loading.calibration_rows, len(places) // 2))
        self.heldout_rows = np.delete(heldout, for_calibration, axis=-1)
        self.calibration_rows = heldout[..., for_calibration]
        self.train_targets: int = self.train_rows.shape[-1]
        """The number of training targets (rows, labelled pixels or tokens), which divides the KL
        term."""

    @property
    def validation_subset(self) -> Indices:
        """The validation rows that are read during training: at most `loading.validation_rows`."""
        return evenly_spaced(self.heldout_rows, self.loading.validation_rows)

    @property
    def target_scales(self) -> list[float]:
        """Each member's size of one standardised unit, in the target's own units."""
        scaler = self.target_scaler
        return scaler.scale.flatten().tolist() if scaler else [1.0] * len(self.members)

    @property
    def target_centre(self) -> float:
        """The mean that was subtracted from the first member's targets."""
        return self.target_scaler.mean.flatten()[0].item() if self.target_scaler else 0.0

    @property
    def target_steps(self) -> list[float]:
        """Each member's spacing of the grid that its standardised targets lie on, or 0."""
        return [0.0] * len(self.members)

    def shown_share(self, step: int) -> float:
        """Return the share of each example that this training step sees, which crops reduce."""
        return 1.0

    def preprocessing(self) -> Preprocessing:
        """Return what a saved model needs to encode new inputs and to rescale its predictions."""
        return Preprocessing(self.target_scaler.state("target") if self.target_scaler else {})

    def train_dataloader(self, skip: int = 0, device: torch.device = CPU) -> Batches:
        """Return the batches of a whole training on the device, without the first `skip`."""
        return Batches(lambda: self.train_batches_on(device, skip), self.loading.steps - skip)

    def train_batches_on(self, device: torch.device, skip: int = 0) -> Iterator[Batch]:
        """Yield `train_batches` on the device, without waiting for the copies to arrive."""
        return ((sent(x, device), sent(y, device)) for x, y in self.train_batches(skip))

    def heldout_batches_on(self, device: torch.device, size: int, skip: int = 0) -> Iterator[Batch]:
        """Yield `heldout_batches` on the device, without waiting for the copies to arrive."""
        return ((sent(x, device), sent(y, device)) for x, y in self.heldout_batches(size, skip))

    def train_batches(self, skip: int = 0) -> Iterator[Batch]:
        """Return endless shuffled batches of training rows, without the first `skip`."""
        return self._shuffled(self.train_rows, self.loading.batch_size, TRAIN_ORDER, skip)

    def train_pass(self) -> Iterator[Batch]:
        """Return batches that hold each training example once, in a fixed order."""
        return self.in_order(self.train_rows)

    def heldout_batches(self, size: int, skip: int = 0) -> Iterator[Batch]:
        """Return endless shuffled batches of `size` validation rows, without the first `skip`."""
        return self._shuffled(self.validation_subset, size, HELDOUT_ORDER, skip)

    def val_dataloader(self) -> Iterator[Batch]:
        """Return batches that hold each of the `validation_subset` once, in a fixed order."""
        return self.in_order(self.validation_subset)

    def calibration_pass(self) -> Iterator[Batch]:
        """Return batches of the calibration rows, which no training reads unless it is a refit."""
        return self.in_order(self.calibration_rows)

    @abstractmethod
    def in_order(self, rows: Indices) -> Iterator[Batch]:
        """Yield batches that hold each of these rows once, in order.

        Args:
            rows: Row numbers, in the form that the constructor was given. The subclass chooses the
                batch size.
        """

    @abstractmethod
    def batch_for_step(self, rows: Indices, purpose: str, step: int) -> Batch:
        """Return one batch of a shuffled stream.

        Args:
            rows: The batch's row numbers, shaped (members, batch size) even for one member.
            purpose: The name of the stream: `TRAIN_ORDER` or `HELDOUT_ORDER`.
            step: The batch's number in the stream. Seed any augmentation from `purpose` and `step`,
                so that a resumed training sees the same batches.
        """

    def _shuffled(self, rows: Indices, size: int, purpose: str, skip: int) -> Iterator[Batch]:
        for batch, step in self._rows_by_step(rows, size, purpose, skip):
            yield self.batch_for_step(batch, purpose, step)

    def _rows_by_step(
        self, rows: Indices, size: int, purpose: str, skip: int
    ) -> Iterator[tuple[Indices, int]]:
        """Yield the rows of each batch of a shuffled stream, with the number of its step."""
        order = Order(rows, size, self.members, purpose)
        for step in itertools.count():
            batch = order.take(1)
            if step >= skip:
                yield batch, step


def evenly_spaced(rows: Indices, count: int) -> Indices:
    """Return at most `count` evenly spaced rows, since neighbours may be alike, as in a video."""
    count = min(count, len(rows))
    return rows[[(2 * part + 1) * len(rows) // (2 * count) for part in range(count)]]


def _in_random_order(member: Member, rows: Indices) -> Indices:
    """Shuffle the rows by the member's seed alone, so that an ensemble's members agree."""
    return np.random.default_rng(Member(member.seed).seed_for("rows")).permutation(rows)
