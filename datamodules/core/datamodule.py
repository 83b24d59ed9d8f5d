"""Training and validation batches, under Lightning's names but without its slow import."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from torch import Tensor

from datamodules.core.columns import Column
from datamodules.core.descriptions import Input, LoaderSettings
from datamodules.core.scaling import Scaler
from datamodules.core.seeding import Member
from datamodules.core.splits import Indices

Batch = tuple[Tensor, Tensor]
"""Inputs (rows, ...) and targets (rows, ...)."""


@dataclass(frozen=True)
class Batches:
    """A loader of known length. A training is one epoch, since epoch boundaries cost time."""

    stream: Callable[[], Iterator[Batch]]
    count: int

    def __iter__(self) -> Iterator[Batch]:
        return islice(self.stream(), self.count)

    def __len__(self) -> int:
        return self.count


@dataclass(frozen=True)
class Preprocessing:
    """What was fitted to the training rows, which a kept model takes along."""

    tensors: dict[str, Tensor]
    columns: tuple[Column, ...] = ()
    fingerprint: str = ""
    """Of the user's file, if the rows came from one."""
    size: tuple[int, int] | None = None
    """The width and height that images are brought to."""


class DataModule(ABC):
    """A split, a scaler and a batch order for each member. Only a stack has several members."""

    input: Input
    train_targets: int
    """N in the loss: training rows, or labelled training pixels."""
    target_scaler: Scaler | None = None

    def __init__(self, members: Sequence[Member], loading: LoaderSettings) -> None:
        self.members, self.loading = tuple(members), loading

    @property
    def target_scales(self) -> list[float]:
        """Per member, the size of one standardised target unit in the target's own units."""
        scaler = self.target_scaler
        return scaler.scale.flatten().tolist() if scaler else [1.0] * len(self.members)

    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.target_scaler.state("target") if self.target_scaler else {})

    def train_dataloader(self, skip: int = 0) -> Batches:
        return Batches(lambda: self.train_batches(skip), self.loading.steps - skip)

    @abstractmethod
    def train_batches(self, skip: int = 0) -> Iterator[Batch]:
        """Endless shuffled batches of training rows, less the first `skip`."""

    @abstractmethod
    def train_pass(self) -> Iterator[Batch]:
        """Each training row once."""

    @abstractmethod
    def heldout_batches(self, size: int, skip: int = 0) -> Iterator[Batch]:
        """Endless shuffled batches of validation rows, less the first `skip`."""

    @abstractmethod
    def val_dataloader(self) -> Iterator[Batch]:
        """The same validation rows at every call."""

    def shuffled(self, rows: Indices, size: int, purpose: str) -> Iterator[Indices]:
        """Endless (members, size) batches of `rows`, each row once per pass.

        A pass's last batch is filled from the next pass, so all batches have one size.
        """
        size = min(size, rows.shape[1])
        generators = [np.random.default_rng(member.seed_for(purpose)) for member in self.members]
        queue = rows[:, :0]
        while True:
            if queue.shape[1] < size:
                passes = [rng.permutation(row) for rng, row in zip(generators, rows, strict=True)]
                queue = np.hstack([queue, passes])
            yield queue[:, :size]
            queue = queue[:, size:]


def evenly_spaced(frames: Iterable[int], count: int) -> list[int]:
    """Neighbouring frames of a film are alike, so a few are taken from all along it."""
    numbers = list(frames)
    count = min(count, len(numbers))
    return [numbers[(2 * part + 1) * len(numbers) // (2 * count)] for part in range(count)]
