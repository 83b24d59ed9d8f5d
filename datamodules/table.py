"""A dataset that fits in memory as rows of numbers."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from datamodules.base import Dataset, Facts, Loading
from datamodules.errors import InputError
from datamodules.seeding import Member
from datamodules.splits import Fixed, Resampled

if TYPE_CHECKING:
    from datamodules.stacked import StackDataModule


@dataclass(frozen=True, eq=False)
class Table(Dataset):
    """Features (rows, columns) and targets (rows,): numbers, or indices into `classes`."""

    features: NDArray[Any]
    targets: NDArray[Any]
    classes: tuple[str, ...] = ()
    split: Resampled | Fixed = field(default_factory=Resampled)
    pixel_max: float | None = None
    """Pixels are divided by this. Standardising them would blow up the nearly blank ones."""
    outliers: NDArray[Any] | None = None
    """Rows from another distribution, on which the model should be unsure."""

    @cached_property
    def facts(self) -> Facts:
        digest = hashlib.sha256(repr((self.classes, self.split, self.pixel_max)).encode())
        for array in (self.features, self.targets, self.outliers):
            if array is not None:
                digest.update(repr((array.shape, array.dtype.str)).encode())
                digest.update(np.ascontiguousarray(array).data)
        train, validation, test = (part.shape[1] for part in self.split(len(self.targets), [0]))
        return Facts(
            task="classification" if self.classes else "regression",
            digest=digest.hexdigest(),
            inputs=self.features.shape[1],
            classes=self.classes,
            train_rows=train,
            validation_rows=validation,
            test_rows=test,
            fixed_split=isinstance(self.split, Fixed),
            published_splits=self.split.published if isinstance(self.split, Resampled) else None,
        )

    def check(self, loading: Loading) -> None:
        if (loading.train_rows or 0) > self.facts.train_rows:
            raise InputError(
                f"train.rows={loading.train_rows} is more than the table's "
                f"{self.facts.train_rows} training rows."
            )

    def datamodule(self, members: Sequence[Member], loading: Loading) -> "StackDataModule":
        from datamodules.table_module import TableDataModule  # Lightning takes seconds to import.

        return TableDataModule(self, members, loading)
