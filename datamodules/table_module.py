"""Splits, scales and batches a table for a stack of networks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.base import Loading
from datamodules.seeding import Member
from datamodules.stacked import Batch, StackDataModule
from datamodules.table import Table

_EVALUATION_ROWS = 256


@dataclass(frozen=True)
class Scaler:
    """Per member, a mean and a scale that broadcast over a batch."""

    mean: Tensor
    scale: Tensor

    @classmethod
    def fit(cls, values: NDArray[Any], rows: NDArray[np.int64]) -> Self:
        """Standardise by each member's own `rows`. A constant column is only centred."""
        means, scales = [], []
        for own in rows:
            part = values[own].astype(np.float64, copy=False)
            means.append(part.mean(0, keepdims=True))
            scales.append(np.where(np.ptp(part, axis=0) > 0, part.std(0, keepdims=True), 1.0))
        return cls(torch.from_numpy(np.stack(means)), torch.from_numpy(np.stack(scales)))

    def __call__(self, values: Tensor) -> Tensor:
        # Narrowed last: float32 would lose small differences between large values.
        return (values - self.mean).div_(self.scale).to(torch.get_default_dtype())


class TableDataModule(StackDataModule):
    """Members share one copy of the table, and each batch is scaled as it is drawn."""

    def __init__(self, table: Table, members: Sequence[Member], loading: Loading) -> None:
        super().__init__(members, loading)
        self.table = table
        self.inputs = table.features.shape[1]
        self.split = table.split(len(table.targets), [member.seed for member in members])
        self.train_rows = self.split.train
        if loading.train_rows:
            pairs = zip(members, self.train_rows, strict=True)
            self.train_rows = np.stack([_drawn(*pair)[: loading.train_rows] for pair in pairs])
        if loading.refit:
            self.train_rows = np.hstack([self.train_rows, self.split.validation])
        self.train_targets = self.train_rows.shape[1]

        if table.pixel_max is None:
            self.feature_scaler = Scaler.fit(table.features, self.train_rows)
        else:
            self.feature_scaler = Scaler(torch.tensor(0.0), torch.tensor(table.pixel_max))
        self.target_scaler = None if table.classes else Scaler.fit(table.targets, self.train_rows)
        self.target_scale = [1.0] * len(members)
        if self.target_scaler:
            self.target_scale = self.target_scaler.scale.flatten().tolist()

    def train_batches(self, skip: int = 0) -> Iterator[Batch]:
        order = self.shuffled(self.train_rows, self.loading.batch_size, "order")
        return map(self._batch, islice(order, skip, None))

    def heldout_batches(self, size: int, skip: int = 0) -> Iterator[Batch]:
        order = self.shuffled(self.split.validation, size, "heldout order")
        return map(self._batch, islice(order, skip, None))

    def val_dataloader(self) -> Iterator[Batch]:
        return self._in_order(self.split.validation[:, : self.loading.validation_rows])

    def test_dataloader(self) -> Iterator[Batch]:
        return self._in_order(self.split.test)

    def outlier_inputs(self) -> Iterator[Tensor]:
        if self.table.outliers is not None:
            for rows in torch.tensor(self.table.outliers).split(_EVALUATION_ROWS):
                yield self.feature_scaler(rows.expand(len(self.members), -1, -1))

    def _in_order(self, rows: NDArray[np.int64]) -> Iterator[Batch]:
        for start in range(0, rows.shape[1], _EVALUATION_ROWS):
            yield self._batch(rows[:, start : start + _EVALUATION_ROWS])

    def _batch(self, rows: NDArray[np.int64]) -> Batch:
        features = self.feature_scaler(torch.from_numpy(self.table.features.take(rows, axis=0)))
        targets = torch.from_numpy(self.table.targets.take(rows))
        return features, self.target_scaler(targets) if self.target_scaler else targets.long()


def _drawn(member: Member, rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """The rows in a random order. An ensemble's members must agree, so only the seed counts."""
    return np.random.default_rng(Member(member.seed).seed_for("rows")).permutation(rows)
