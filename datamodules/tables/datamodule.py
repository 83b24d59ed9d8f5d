"""Splits, scales and batches a table for a stack of networks."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.core.datamodule import Batch, Preprocessing, StackDataModule
from datamodules.core.dataset import Input, LoaderSettings
from datamodules.core.seeding import Member
from datamodules.tables.encoding import Encoder, Scaler
from datamodules.tables.table import Table

_EVALUATION_ROWS = 256


class TableDataModule(StackDataModule):
    """Members share one copy of the table, and each batch is scaled as it is drawn."""

    def __init__(self, table: Table, members: Sequence[Member], loading: LoaderSettings) -> None:
        super().__init__(members, loading)
        self.table = table
        self.input = Input((table.info.inputs,))
        self.split = table.split(len(table.targets), [member.seed for member in members])
        self.train_rows = self.split.train
        if loading.train_rows:
            pairs = zip(members, self.train_rows, strict=True)
            self.train_rows = np.stack([_drawn(*pair)[: loading.train_rows] for pair in pairs])
        if loading.refit:
            self.train_rows = np.hstack([self.train_rows, self.split.validation])
        self.train_targets = self.train_rows.shape[1]

        if table.pixel_max is None:
            self.encoder = Encoder.fit(table.columns, table.features, self.train_rows)
        else:
            scaler = Scaler(torch.tensor(0.0), torch.tensor(table.pixel_max))
            self.encoder = Encoder(table.columns, scaler.state("features"))
        self.target_scaler = None if table.classes else Scaler.fit(table.targets, self.train_rows)

    def preprocessing(self) -> Preprocessing:
        tensors, origin = super().preprocessing().tensors | self.encoder.state, self.table.origin
        if origin:
            tensors["test_rows"] = torch.from_numpy(origin.rows[self.split.test[0]])
        return Preprocessing(tensors, self.table.columns, origin.fingerprint if origin else "")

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
                yield self.encoder(rows.expand(len(self.members), -1, -1))

    def _in_order(self, rows: NDArray[np.int64]) -> Iterator[Batch]:
        for start in range(0, rows.shape[1], _EVALUATION_ROWS):
            yield self._batch(rows[:, start : start + _EVALUATION_ROWS])

    def _batch(self, rows: NDArray[np.int64]) -> Batch:
        features = self.encoder(torch.from_numpy(self.table.features.take(rows, axis=0)))
        targets = torch.from_numpy(self.table.targets.take(rows))
        return features, self.target_scaler(targets) if self.target_scaler else targets.long()


def _drawn(member: Member, rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """The rows in a random order. An ensemble's members must agree, so only the seed counts."""
    return np.random.default_rng(Member(member.seed).seed_for("rows")).permutation(rows)
