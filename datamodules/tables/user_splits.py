"""Chooses how a user's table is split, so that no test row is known from training."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from datamodules.core.columns import Column, Numbers
from datamodules.core.errors import InputError
from datamodules.core.groups import first_rows, grouped_rows, has_groups, join
from datamodules.core.names import named
from datamodules.core.sources import TableSource
from datamodules.core.splits import (
    PART_NAMES,
    TEST,
    TRAIN,
    UNUSED,
    Assigned,
    Grouped,
    Indices,
    Resampled,
    Rule,
    Stratified,
)
from datamodules.tables import subjects, time_order
from datamodules.tables.cells import NEARLY_ALL
from datamodules.tables.column_reading import ReadColumn
from datamodules.tables.notation import AMBIGUOUS_MARKERS
from datamodules.tables.resemblance import Targets
from datamodules.tables.targets import Labelled

_LARGEST_EXACT_FLOAT = 2**53


class Splitter:
    """Chooses a table's split, from the user's options and from what the table itself shows.

    Call `keep_together`, `check_subjects` and `find_time` in that order, and then `rule`. All
    arrays have one entry for each row that has a target.
    """

    def __init__(
        self, source: TableSource, labelled: Labelled, columns: Sequence[ReadColumn]
    ) -> None:
        self._source, self._columns = source, columns
        self._cells, self._has_target = labelled.cells, labelled.has_target
        self._origin = labelled.cells.sheet.origin
        self.targets = Targets(labelled.targets, bool(labelled.classes))
        self.split_by: list[str] = []
        """The columns that decide the split, which are therefore not features."""
        self.times: Numbers | None = None
        """Each row's time, if the table is split by time."""
        self._parts: Indices | None = None
        """Each row's part, if all seeds have one split."""
        self._groups = np.arange(len(labelled.targets))
        self._how = "at random for each seed"
        self._notes: list[str] = []
        self._possible_subjects: dict[str, Numbers] = {}

        if source.group:
            name = self._cells.sheet.find(source.group)
            self._group_by(
                {name: pd.factorize(self._labels(name, AMBIGUOUS_MARKERS))[0].astype(np.int64)}
            )
        elif source.time:
            name = self._cells.sheet.find(source.time)
            self._split_by_time(name, self._read_times(name))
        elif source.split_column:
            self._split_as_named(self._cells.sheet.find(source.split_column))
        elif source.split == "ordered":
            self.times = np.arange(len(self._groups), dtype=np.float64)
            self._parts = Assigned.by_time(self.times).labels
            self._how = "in the file's order: the last rows test"
        else:
            self._find_subjects()

    @property
    def never_tested(self) -> NDArray[np.bool_]:
        """A mask of the rows that may decide how features are prepared.

        On a fixed split, those are the rows outside the test set. If each seed has its own split
        they are all rows, so that all seeds train the same network.
        """
        if self._parts is None:
            return np.ones(len(self._groups), bool)
        return np.not_equal(self._parts, TEST)

    def keep_together(self, copies: Indices) -> None:
        """Keep each group of copies on one side of the split."""
        if not has_groups(copies):
            return
        self._groups = join(self._groups, copies) if has_groups(self._groups) else copies
        self._notes.append(
            f"{np.count_nonzero(grouped_rows(copies)):,} rows have copies or near-copies, which "
            "stay on their side of the split (group_copies=false changes that)."
        )

    def check_subjects(self) -> None:
        """Raise an InputError if a column may identify subjects, and the user has not said."""
        if self._is_left_open:
            columns = self._possible_subjects
            subjects.refuse_possible_subjects(columns, self.targets, self._groups, self._origin)

    def find_time(self, features: Sequence[Column] = (), values: Numbers | None = None) -> bool:
        """Split by time if the table is a time series, and return whether it is.

        Raises an InputError if it may be one. `values` are those of the `features`.
        """
        if not self._is_left_open:
            return False
        rows = first_rows(self._groups)
        times = {
            read.column.name: (read.column, read.values[self._has_target])
            for read in (*self._columns, *self._unread_dates())
            if time_order.may_be_time(read.column)
        }
        others = (
            read.values[self._has_target] for read in self._columns if read.column.name not in times
        )
        name = time_order.time_column(
            list(times.values()), others, self.targets, rows, self._origin
        )
        if name is None:
            if values is not None:
                numbers = {
                    column.name: values[:, place]
                    for place, column in enumerate(features)
                    if column.kind == "number"
                }
                time_order.refuse_drifting_rows(numbers, self.targets, rows, self._origin)
            return False
        is_only_feature = [column.name for column in features] == [name]
        if self.split_by or is_only_feature:
            subject = self.split_by[0] if self.split_by else None
            raise time_order.time_series_error([name], self._origin, subject)
        self._split_by_time(name, times[name][1])
        self._how += ", since the target follows its own past (split=random changes that)"
        return True

    def rule(self) -> tuple[Rule, list[str]]:
        """Return the rule, and the notes that describe it."""
        if self._parts is not None:
            assigned = Assigned.completed(self._parts, self._groups)
            notes = [f"Split {self._how}."]
            if unused := np.count_nonzero(assigned.labels == UNUSED):
                notes.append(
                    "Not trained or validated on, as they are copies of rows in a later part "
                    f"(group_copies=false changes that): {unused:,} rows."
                )
            return assigned, notes

        strata = self._strata()
        how = self._how if strata is None else f"{self._how}, stratified by the target"
        notes = [f"Split {how}.", *self._notes]
        if not has_groups(self._groups):
            return Resampled() if strata is None else Stratified(strata), notes
        if (count := self._groups.max() + 1) < 3:
            causes = list(self.split_by)
            if self._notes:
                causes.append("their copies")
            raise InputError(
                f"The rows of {self._origin} form {count} groups by {named(causes)}, and a split "
                "needs at least 3."
            )
        return Grouped(self._groups, strata), notes

    @property
    def _is_left_open(self) -> bool:
        """Whether the user has left the choice of the split to the study."""
        source = self._source
        return source.split == "auto" and not (source.group or source.time or source.split_column)

    def _strata(self) -> Indices | None:
        """Return the labels to stratify by (the classes, or a number's deciles), or None."""
        targets, split = self.targets, self._source.split
        if targets.are_classes and split != "random":
            return targets.values
        if split == "stratified":
            deciles = np.quantile(targets.values, np.arange(1, 10) / 10)
            return np.searchsorted(deciles, targets.values)
        return None

    def _find_subjects(self) -> None:
        """Note the columns that may identify subjects, and group by those that surely do.

        Columns that the user ignores count too, since other features may give a subject away.
        """
        sheet, source = self._cells.sheet, self._source
        declared = {sheet.find(name) for name in (*source.categorical, *source.numeric)}
        read = {read.column.name: read for read in self._columns}
        for name in sheet.cells.columns:
            if name in declared or name == sheet.find(source.target) or name in sheet.unreadable:
                continue
            if name in read:
                column, values = read[name].column, read[name].values[self._has_target]
                if subjects.may_hold_subjects(column, values):
                    is_missing = column.is_missing(values)
                    if (
                        np.abs(values) > _LARGEST_EXACT_FLOAT
                    ).any():  # As floats, such long codes would merge.
                        labels = self._cells.labels(name)[self._has_target]
                        values = pd.factorize(labels)[0].astype(np.float64)
                    self._possible_subjects[name] = np.where(is_missing, np.nan, values)
            elif subjects.may_name_a_subject(name):
                labels = self._cells.labels(name)[self._has_target]
                codes = pd.factorize(labels)[0]
                self._possible_subjects[name] = np.where(labels == "", np.nan, codes)
        if found := subjects.named_subjects(self._possible_subjects):
            self._group_by(found)
            subjects.refuse_a_huge_group(self._groups, self.split_by, self._origin)
            self._how += f" (categorical={self.split_by[0]} makes it a feature instead)"

    def _unread_dates(self) -> list[ReadColumn]:
        """Return the dates that are not inputs, which may still reveal a time series."""
        sheet, dates = self._cells.sheet, []
        taken = {sheet.find(name) for name in (self._source.target, *(self._source.text or ()))}
        taken |= {read.column.name for read in self._columns} | sheet.unreadable.keys()
        for name in sheet.cells.columns:
            if name not in taken and self._cells.share_of_dates(name) >= NEARLY_ALL:
                # A fault in a column that the user has not asked for must not stop the study.
                with suppress(InputError):
                    dates.append(ReadColumn(Column(name, "date"), self._cells.days(name)))
        return dates

    def _group_by(self, groupings: dict[str, Indices]) -> None:
        self.split_by = list(groupings)
        self._groups = join(*groupings.values())
        names = named([f"'{name}'" for name in groupings])
        self._how = f"by the {self._groups.max() + 1:,} groups of {names}, anew for each seed"

    def _split_by_time(self, name: str, times: Numbers) -> None:
        if len(pd.unique(times)) < 3:
            raise InputError(f"'{name}' has fewer than 3 different times, too few to split by.")
        self.split_by, self.times = [name], times
        self._parts = Assigned.by_time(times).labels
        self._how = f"by '{name}': the latest rows test"

    def _split_as_named(self, name: str) -> None:
        parts = self._labels(name).str.lower().map(PART_NAMES)
        if parts.isna().any():
            self._cells.refuse(name, parts.isna(), "is none of train, validation and test")
        if (parts == TRAIN).sum() < 2 or not (parts == TEST).any():
            raise InputError(f"The column '{name}' needs both train and test rows.")
        self.split_by, self._parts = [name], np.array(parts, np.int64)
        self._how = f"as '{name}' says"

    def _read_times(self, name: str) -> Numbers:
        cells = self._cells
        if (months := self._labels(name).str.fullmatch(r"(0?\d|1[0-2])[.,](19|20)\d\d")).all():
            cells.refuse(name, months, "may be a month and a year", "Write it as 2024-01.")
        times = cells.numbers(name) if cells.share_of_numbers(name) > 0.5 else cells.days(name)
        return times[self._has_target]

    def _labels(self, name: str, names: Sequence[str] = ()) -> "pd.Series[str]":
        """Return the labels of a column that decides the split, and refuse a missing one."""
        labels = self._cells.labels(name, names)[self._has_target]
        if (labels == "").any():
            self._cells.refuse(
                name, labels == "", "is missing, so the row has no place in the split"
            )
        return labels
