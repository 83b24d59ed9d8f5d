"""Batches of the examples of a user's LightningDataModule."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datamodules.core.columns import Numbers
from datamodules.core.datamodule import TRAIN_ORDER, Batch, DataModule
from datamodules.core.descriptions import DatasetInfo, Input, LoaderSettings
from datamodules.core.scaling import Scaler
from datamodules.core.seeding import Member
from datamodules.core.splits import Indices
from datamodules.loaders.examples import Examples


class LoaderDataModule(DataModule):
    """The batches of a user's datamodule for one network.

    Inputs go to the network as they are. A regression's targets are standardised.

    Args:
        examples: The user's examples.
        info: The dataset's description.
        example_input: The shape and type of one input.
        targets: For each example its target, or the number of labels in its mask or tokens.
        members: The one network that the batches are for.
        loading: The settings of the training.
    """

    def __init__(
        self,
        examples: Examples,
        info: DatasetInfo,
        example_input: Input,
        targets: NDArray[Any],
        members: Sequence[Member],
        loading: LoaderSettings,
    ) -> None:
        super().__init__(examples.train, examples.validation, members, loading)
        self.examples, self.input = examples, example_input
        if info.void:
            self.train_targets = int(targets[self.train_rows].sum())
        if info.task == "regression":
            self.target_scaler = Scaler.fit(targets, self.train_rows[None])

    def train_batches(self, skip: int = 0) -> Iterator[Batch]:
        if self.examples.weights is None:
            return super().train_batches(skip)
        return self._weighted_batches(self.examples.weights, skip)

    def _weighted_batches(self, weights: Numbers, skip: int) -> Iterator[Batch]:
        """Draw with replacement. In a refit, the validation examples have the mean weight."""
        (member,) = self.members
        all_weights = np.append(weights, np.full(len(self.examples.validation), weights.mean()))
        bounds = np.cumsum(all_weights[self.train_rows])
        size = min(self.loading.batch_size, len(self.train_rows))
        for step in itertools.count(skip):
            generator = np.random.default_rng(member.seed_for(f"weighted draws {step}"))
            drawn = np.searchsorted(bounds, bounds[-1] * generator.random(size))
            yield self.batch_for_step(self.train_rows[None, drawn], TRAIN_ORDER, step)

    def in_order(self, rows: Indices) -> Iterator[Batch]:
        return map(self._scaled, self.examples.in_order(rows))

    def batch_for_step(self, rows: Indices, purpose: str, step: int) -> Batch:
        (member,) = self.members
        return self._scaled(self.examples.batch(rows[0], member.seed_for(f"{purpose} {step}")))

    def _scaled(self, batch: Batch) -> Batch:
        x, y = batch
        return x, self.target_scaler(y[None])[0] if self.target_scaler else y


class LoaderStack(LoaderDataModule):
    """The same batches with a leading member axis of length 1, for the stack engine."""

    def _scaled(self, batch: Batch) -> Batch:
        x, y = super()._scaled(batch)
        return x[None], y[None]
