"""A dataset that fits in memory as rows of numbers."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from datamodules.core.columns import Column
from datamodules.core.dataset import Dataset, DatasetInfo, LoaderSettings
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from datamodules.core.splits import Assigned, Fixed, Grouped, Indices, Resampled, Rule

if TYPE_CHECKING:
    from datamodules.core.datamodule import StackDataModule


class Origin(NamedTuple):
    """Where a table's rows stand in a user's file, and a fingerprint of that file's features."""

    rows: Indices
    fingerprint: str


def fingerprint(array: NDArray[Any]) -> str:
    digest = hashlib.sha256(repr((array.shape, array.dtype.str)).encode())
    digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class Table(Dataset):
    """Features (rows, columns) and targets (rows,): numbers, or indices into `classes`."""

    features: NDArray[Any]
    targets: NDArray[Any]
    classes: tuple[str, ...] = ()
    split: Rule = field(default_factory=Resampled)
    pixel_max: float | None = None
    """Pixels are divided by this. Standardising them would blow up the nearly blank ones."""
    outliers: NDArray[Any] | None = None
    """Rows from another distribution, on which the model should be unsure."""
    named_columns: tuple[Column, ...] = ()
    origin: Origin | None = None
    notes: tuple[str, ...] = ()

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        numbers = range(1, self.features.shape[1] + 1)
        return self.named_columns or tuple(Column(f"x{number}") for number in numbers)

    @property
    def stackable(self) -> bool:
        return not isinstance(self.split, Grouped)

    @cached_property
    def info(self) -> DatasetInfo:
        arrays = [own for own in (self.features, self.targets, self.outliers) if own is not None]
        content = self.classes, self.split, self.pixel_max, self.columns, *map(fingerprint, arrays)
        train, validation, test = (part.shape[1] for part in self.split(len(self.targets), [0]))
        return DatasetInfo(
            task="classification" if self.classes else "regression",
            digest=hashlib.sha256(repr(content).encode()).hexdigest(),
            inputs=sum(column.inputs for column in self.columns),
            classes=self.classes,
            train_rows=train,
            validation_rows=validation,
            test_rows=test,
            fixed_split=isinstance(self.split, Fixed | Assigned),
            published_splits=self.split.published if isinstance(self.split, Resampled) else None,
        )

    def check(self, loading: LoaderSettings) -> None:
        if (loading.train_rows or 0) > self.info.train_rows:
            raise InputError(
                f"train.rows={loading.train_rows} is more than the table's "
                f"{self.info.train_rows} training rows."
            )

    def datamodule(self, members: Sequence[Member], loading: LoaderSettings) -> "StackDataModule":
        from datamodules.tables.datamodule import (
            TableDataModule,  # Lightning takes seconds to import.
        )

        return TableDataModule(self, members, loading)
