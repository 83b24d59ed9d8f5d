"""The LightningDataModule that feeds a stack: every batch has a leading member axis."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from lightning.pytorch import LightningDataModule
from numpy.typing import NDArray
from torch import Tensor

from datamodules.base import Loading
from datamodules.seeding import Member

Batch = tuple[Tensor, Tensor]
"""Inputs (members, rows, ...) and targets (members, rows, ...)."""


@dataclass(frozen=True)
class Batches:
    """A loader of known length. A training is one epoch, since epoch boundaries cost time."""

    stream: Callable[[], Iterator[Batch]]
    count: int

    def __iter__(self) -> Iterator[Batch]:
        return islice(self.stream(), self.count)

    def __len__(self) -> int:
        return self.count


class StackDataModule(LightningDataModule, ABC):
    """One split, scaler and batch order per member."""

    inputs: int
    """Features of a row, or channels of a frame."""
    train_targets: int
    """N in the loss: training rows, or labelled training pixels."""
    target_scale: list[float]
    """Per member, the size of one standardised target unit in the target's own units."""

    def __init__(self, members: Sequence[Member], loading: Loading) -> None:
        super().__init__()
        self.members = tuple(members)
        self.loading = loading

    def train_dataloader(self, skip: int = 0) -> Batches:
        return Batches(lambda: self.train_batches(skip), self.loading.steps - skip)

    @abstractmethod
    def train_batches(self, skip: int = 0) -> Iterator[Batch]:
        """Endless shuffled batches of training rows, less the first `skip`."""

    @abstractmethod
    def heldout_batches(self, size: int, skip: int = 0) -> Iterator[Batch]:
        """Endless shuffled batches of validation rows, less the first `skip`."""

    @abstractmethod
    def val_dataloader(self) -> Iterator[Batch]:
        """The same validation rows at every call."""

    @abstractmethod
    def test_dataloader(self) -> Iterator[Batch]:
        """Every test row, in order."""

    def outlier_inputs(self) -> Iterator[Tensor]:
        """Inputs from another distribution, if the dataset has any."""
        return iter(())

    def examples(self) -> Iterator[tuple[NDArray[np.uint8], Batch]]:
        """A few test images to show, each with its batch, if the dataset has any."""
        return iter(())

    def shuffled(
        self, rows: NDArray[np.int64], size: int, purpose: str
    ) -> Iterator[NDArray[np.int64]]:
        """Endless (members, size) batches of `rows`, each row once per pass.

        A pass's last batch is filled from the next pass, so all batches have one size.
        """
        size = min(size, rows.shape[1])
        generators = [np.random.default_rng(member.seed_for(purpose)) for member in self.members]
        queue = rows[:, :0]
        while True:
            if queue.shape[1] < size:
                passes = [rng.permutation(own) for rng, own in zip(generators, rows, strict=True)]
                queue = np.hstack([queue, passes])
            yield queue[:, :size]
            queue = queue[:, size:]
