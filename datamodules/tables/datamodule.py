"""Scales and batches a table's rows, for one network or for a stack of them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.core.columns import Column
from datamodules.core.datamodule import Batch, DataModule, Preprocessing
from datamodules.core.descriptions import Input, LoaderSettings
from datamodules.core.scaling import Scaler, grid_step
from datamodules.core.seeding import Member
from datamodules.core.splits import Indices
from datamodules.tables.encoding import Encoder

_EVALUATION_ROWS = 256


class Rows(NamedTuple):
    """A table's values, with the numbers of the rows that its members may train and validate on.

    `train` and `validation` are shaped (members, rows). The other fields are those of a `Table`.
    """

    features: NDArray[Any]
    targets: NDArray[Any]
    train: Indices
    validation: Indices
    columns: tuple[Column, ...]
    regression: bool
    pixel_max: float | None
    fingerprint: str


class TableStack(DataModule):
    """The batches of a table for several members at once.

    Inputs are shaped (members, rows, inputs), and targets (members, rows). The members share the
    table's memory, and each scales its batches by its own training rows.
    """

    def __init__(self, rows: Rows, members: Sequence[Member], loading: LoaderSettings) -> None:
        super().__init__(rows.train, rows.validation, members, loading)
        self.rows = rows
        self.input = Input(shape=(sum(column.inputs for column in rows.columns),))
        if rows.pixel_max is None:
            clip = loading.input_clip
            self.encoder = Encoder.fit(rows.columns, rows.features, self.train_rows, clip)
            self.input = self.input._replace(numbers=len(self.encoder.numbers))
        else:
            scaler = Scaler(torch.tensor(0.0), torch.tensor(rows.pixel_max))
            self.encoder = Encoder(rows.columns, scaler.state("features"))
        self.target_scaler = Scaler.fit(rows.targets, self.train_rows) if rows.regression else None

    @property
    def target_steps(self) -> list[float]:
        pairs = zip(self.train_rows, self.target_scales, strict=True)
        return [grid_step(self.rows.targets[rows]) / scale for rows, scale in pairs]

    def preprocessing(self) -> Preprocessing:
        tensors = super().preprocessing().tensors | self.encoder.state
        return Preprocessing(tensors, self.rows.columns, self.rows.fingerprint)

    @property
    def validation_subset(self) -> Indices:
        return self.heldout_rows[:, : self.loading.validation_rows]

    def in_order(self, rows: Indices) -> Iterator[Batch]:
        for start in range(0, rows.shape[1], _EVALUATION_ROWS):
            yield self.batch(rows[:, start : start + _EVALUATION_ROWS])

    def batch_for_step(self, rows: Indices, purpose: str, step: int) -> Batch:
        return self.batch(rows)

    def batch(self, rows: Indices) -> Batch:
        """Return the encoded inputs and targets of these rows, which are shaped (members, rows)."""
        features = self.encoder(torch.from_numpy(self.rows.features.take(rows, axis=0)))
        targets = torch.from_numpy(self.rows.targets.take(rows))
        return features, self.target_scaler(targets) if self.target_scaler else targets.long()


class TableDataModule(TableStack):
    """The batches of a table for one member: inputs (rows, inputs), and targets (rows,)."""

    def inputs(self, features: NDArray[Any]) -> Iterator[Tensor]:
        """Return batches of encoded inputs for features (rows, columns) from outside the table."""
        return (self.encoder(x[None])[0] for x in torch.tensor(features).split(_EVALUATION_ROWS))

    def altered(self, rows: Indices, features: NDArray[Any]) -> Iterator[Batch]:
        """Return batches of these rows' targets, with the given features in place of their own."""
        return zip(self.inputs(features), (y for _, y in self.in_order(rows)), strict=True)

    def batch(self, rows: Indices) -> Batch:
        x, y = super().batch(rows)
        return x[0], y[0]
