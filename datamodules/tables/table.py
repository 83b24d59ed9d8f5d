"""A dataset that fits in memory as rows of numbers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from datamodules.core.columns import Column
from datamodules.core.corruptions import LEVELS, corrupted
from datamodules.core.dataset import Dataset
from datamodules.core.descriptions import DatasetInfo, LoaderSettings
from datamodules.core.digests import NOT_IN_DIGEST, describe, digest_of, fingerprint
from datamodules.core.seeding import Member
from datamodules.core.splits import (
    Assigned,
    Fixed,
    Gaps,
    Grouped,
    GroupedGaps,
    Indices,
    Resampled,
    Rule,
)

if TYPE_CHECKING:
    from datamodules.core.datamodule import Batch
    from datamodules.core.test_set import TestSet
    from datamodules.tables.datamodule import Rows, TableDataModule, TableStack


def features_fingerprint(features: NDArray[Any], columns: Sequence[Column]) -> str:
    """Return a digest of a table's features that is the same on all processors.

    The last bit of NumPy's `arcsinh` depends on the processor. So a log-transformed column counts
    only to the precision of float32, in which the networks read it anyway.
    """
    transformed = [place for place, column in enumerate(columns) if column.log_unit]
    if transformed:
        features = features.copy()
        features[:, transformed] = features[:, transformed].astype(np.float32)
    return fingerprint(features)


@dataclass(frozen=True, eq=False)
class Table(Dataset):
    """A dataset of rows of numbers that fits in memory.

    Only `features` and `targets` are required. Each seed standardises the numbers, and a
    regression's targets, by its own training rows.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(200, 3))
        >>> table = Table(x, (x[:, 0] > 0).astype(int), classes=("low", "high"))
        >>> table.info.task, table.info.train_rows, table.info.test_rows
        ('classification', 144, 20)
        >>> Table(x, x.sum(axis=1), split=Fixed(validation=50, test=50)).info.train_rows
        100
    """

    features: NDArray[Any]
    """The inputs, shaped (rows, columns), with NaN for a missing value."""
    targets: NDArray[Any]
    """The targets, shaped (rows,): numbers, or indices into `classes`."""
    classes: tuple[str, ...] = ()
    """The names of the classes. Without any, the task is regression."""
    split: Rule = field(default_factory=Resampled)
    """The rule that splits the rows. By default each seed has a random split of its own."""
    pixel_max: float | None = None
    """The value of white, if each row is a flattened square image. Pixels are divided by it, since
    standardising would blow up those that are nearly always blank."""
    outliers: NDArray[Any] | None = None
    """Out-of-distribution inputs shaped (rows, columns), on which the model should be unsure."""
    named_columns: tuple[Column, ...] = ()
    """The columns' names and kinds. Without them, all are numbers called `x1`, `x2` and so on."""
    file_rows: Indices | None = field(default=None, metadata=NOT_IN_DIGEST)
    """Each row's position in the user's file, whose rows without a target were left out."""
    file_fingerprint: str = field(default="", metadata=NOT_IN_DIGEST)
    """The digest of that file's features, by which `predict` recognises it."""
    notes: tuple[str, ...] = field(default=(), metadata=NOT_IN_DIGEST)
    _part_sizes: dict[int, tuple[int, ...]] = field(
        default_factory=dict, init=False, metadata=NOT_IN_DIGEST
    )

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """The description of each feature."""
        numbers = range(1, self.features.shape[1] + 1)
        return self.named_columns or tuple(Column(f"x{number}") for number in numbers)

    @property
    def stackable(self) -> bool:
        return True

    @property
    def has_independent_rows(self) -> bool:
        return not isinstance(self.split, Grouped | GroupedGaps | Assigned)

    def part_sizes(self, seed: int) -> tuple[int, ...]:
        if not isinstance(self.split, Grouped | GroupedGaps):
            return super().part_sizes(seed)
        if seed not in self._part_sizes:
            parts = self.split(len(self.targets), [seed])
            self._part_sizes[seed] = tuple(part.shape[1] for part in parts)
        return self._part_sizes[seed]

    @property
    def shifts(self) -> tuple[str, ...]:
        if self.pixel_max:
            return tuple(LEVELS)
        # A gap split would undo a split by time, or the one that the user has named.
        if isinstance(self.split, Assigned) or not self._gap_features:
            return ()
        return ("gap",)

    def with_gap_splits(self, seeds: Sequence[int]) -> tuple["Table", list[int]]:
        count = len(self._gap_features)
        first_seeds = {seed % count: seed for seed in reversed(seeds)}
        return self._gapped, [seed for seed in seeds if seed in first_seeds.values()]

    @cached_property
    def _gap_features(self) -> list[int]:
        """The columns of numbers or dates with over two values, and so a middle to hold out."""
        usable = []
        for place, column in enumerate(self.columns):
            if column.kind != "category":
                distinct = len(np.unique(self.features[:, place]))  # NaN counts as one value.
                if distinct > (3 if column.gaps else 2):
                    usable.append(place)
        return usable

    @cached_property
    def _gapped(self) -> "Table":
        ranks = [np.unique(self.features[:, i], return_inverse=True)[1] for i in self._gap_features]
        if isinstance(self.split, Grouped):
            return replace(self, split=GroupedGaps(np.stack(ranks), self.split.labels))
        return replace(self, split=Gaps(np.stack(ranks)))

    @cached_property
    def description(self) -> dict[str, Any]:
        """Everything that results on it depend on, as JSON."""
        return {**describe(self), "features": features_fingerprint(self.features, self.columns)}

    @cached_property
    def info(self) -> DatasetInfo:
        train, validation, test = (part.shape[1] for part in self.split(len(self.targets), [0]))
        return DatasetInfo(
            task="classification" if self.classes else "regression",
            digest=digest_of(self.description),
            inputs=sum(column.inputs for column in self.columns),
            classes=self.classes,
            train_rows=train,
            validation_rows=validation,
            test_rows=test,
            fixed_split=isinstance(self.split, Fixed | Assigned),
            published_splits=self.split.published if isinstance(self.split, Resampled) else None,
        )

    def training_rows(self, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
        rows = self.split(len(self.targets), [seed]).train[0]
        return self.features[rows], self.targets[rows]

    # The imports below are late, since torch would slow planning down.

    def datamodule(self, member: Member, loading: LoaderSettings) -> "TableDataModule":
        from datamodules.tables.datamodule import TableDataModule

        return TableDataModule(self._rows([member]), [member], loading)

    def stacked(self, members: Sequence[Member], loading: LoaderSettings) -> "TableStack":
        from datamodules.tables.datamodule import TableStack

        return TableStack(self._rows(members), members, loading)

    def test_set(self, data: "TableDataModule") -> "TestSet":
        from datamodules.core.test_set import TestSet

        rows = self.split(len(self.targets), [data.members[0].seed]).test
        outliers = self.outliers

        def shifted(shift: str, severity: int) -> Iterator["Batch"]:
            return data.altered(rows, self._corrupted(rows[0], shift, severity))

        return TestSet(
            batches=lambda: data.in_order(rows),
            rows=rows[0] if self.file_rows is None else self.file_rows[rows[0]],
            target_scale=data.target_scales[0],
            target_centre=data.target_centre,
            targets=None if self.classes else self.targets[rows[0]],
            shifted=shifted,
            outliers=lambda: () if outliers is None else data.inputs(outliers),
        )

    def _corrupted(self, rows: Indices, shift: str, severity: int) -> NDArray[np.float32]:
        assert self.pixel_max
        side = math.isqrt(self.features.shape[1])
        images = self.features[rows].reshape(-1, side, side, 1) / self.pixel_max
        changed = [
            corrupted(image, row, shift, severity) for image, row in zip(images, rows, strict=True)
        ]
        return np.array(changed, np.float32).reshape(len(rows), -1) * self.pixel_max

    def _rows(self, members: Sequence[Member]) -> "Rows":
        from datamodules.tables.datamodule import Rows

        train, validation, _ = self.split(len(self.targets), [member.seed for member in members])
        return Rows(
            features=self.features,
            targets=self.targets,
            train=train,
            validation=validation,
            columns=self.columns,
            regression=not self.classes,
            pixel_max=self.pixel_max,
            fingerprint=self.file_fingerprint,
        )
