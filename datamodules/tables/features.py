"""Chooses the columns of a user's table that are features, and prepares their values."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from datamodules.core.columns import MOST_ONE_HOT_LEVELS, Column, Numbers
from datamodules.core.errors import InputError
from datamodules.core.limits import check_limit
from datamodules.core.names import named
from datamodules.tables import giveaways, tails
from datamodules.tables.cells import seldom_repeat
from datamodules.tables.column_reading import ReadColumn
from datamodules.tables.resemblance import Targets
from datamodules.tables.sentinels import sentinel_days, sentinel_numbers
from datamodules.tables.targets import Labelled

_MOST_NAMES_IN_A_NOTE = 40
_NOTE_BY_KIND = {
    "number": "Numbers",
    "date": "Dates, converted to a number of days",
    "category": "Categories, one-hot encoded from the training rows",
}


class Features:
    """The columns that are usable as features, their values, and notes on how each was treated.

    Args:
        columns: The candidates, as they were read from the file.
        labelled: The table's targets.
        deciding: For each row that has a target, whether it may influence how features are
            prepared. The test rows of a fixed split may not.
        treated: The notes from reading the columns: for each phrase, the names that it is about.
    """

    def __init__(
        self,
        columns: Sequence[ReadColumn],
        labelled: Labelled,
        deciding: NDArray[np.bool_],
        treated: Mapping[str, list[str]],
    ) -> None:
        self._cells, self._has_target = labelled.cells, labelled.has_target
        self._deciding = labelled.has_target.copy()
        self._deciding[labelled.has_target] = deciding
        self._targets = Targets(labelled.targets[deciding], bool(labelled.classes))
        self._classes = labelled.classes
        kinds = [read.column.kind for read in columns]
        self._is_curve = kinds == ["number"] and not labelled.classes
        """Whether one number is the only input of a regression. It then stays, even if the target
        is an exact function of it."""
        self._treated = defaultdict(list, {how: list(names) for how, names in treated.items()})

        added = [pair for column in columns if (pair := self._prepare(column))]
        origin = labelled.cells.sheet.origin
        if not added:
            raise InputError(" ".join([f"{origin} has no usable feature.", *self.notes]))
        self.columns = [column for column, _ in added]
        inputs = sum(column.inputs for column in self.columns)
        check_limit("inputs after encoding", inputs, origin, "Leave some out with ignore=.")
        self.of_all_rows = np.column_stack([values for _, values in added])
        """The values of every row of the sheet, shaped (rows, columns)."""
        self.values = (
            self.of_all_rows if self._has_target.all() else self.of_all_rows[self._has_target]
        )
        """The values of the rows that have a target."""

    @property
    def notes(self) -> list[str]:
        return [
            f"{how}: {named(names, _MOST_NAMES_IN_A_NOTE)}." for how, names in self._treated.items()
        ]

    def _prepare(self, read: ReadColumn) -> tuple[Column, Numbers] | None:
        """Return the column and its prepared values, or None if it is left out."""
        column, values, name = read.column, read.values, read.column.name
        if reason := self._reason_to_drop(column, values[self._deciding], read.is_declared):
            self._treated[f"Left out, as {reason}"].append(name)
            return None
        if column.kind == "category":
            column, values = self._with_known_levels(column, values)
            check_limit("categories in a column", len(column.levels), name, f"Try ignore={name}.")
        else:
            as_written = read.is_declared and column.kind == "number"
            column = self._with_sentinels_and_tails(column, values, as_written, read.logarithmic)
        self._note_treatments(column, read.is_declared)
        return replace(column, code_page=self._cells.sheet.code_page), as_input(column, values)

    def _with_known_levels(self, column: Column, codes: Numbers) -> tuple[Column, Numbers]:
        """Drop the levels that only test rows have. Their code becomes -1, as in new data."""
        known = np.sort(pd.unique(codes[self._deciding])).astype(np.int64)
        # The last entry serves the codes that are -1 already.
        new_codes = np.full(len(column.levels) + 1, -1.0)
        new_codes[known] = np.arange(len(known))
        levels = tuple(column.levels[code] for code in known)
        return replace(column, levels=levels), new_codes[codes.astype(np.int64)]

    def _note_treatments(self, column: Column, is_declared: bool) -> None:
        unit = f" (in {column.unit})" if column.unit else ""
        self._treated[_NOTE_BY_KIND[column.kind]].append(column.name + unit)
        is_codes = not is_declared and column.levels and self._cells.is_codes(column.name)
        has_rare_levels = len(column.levels) > MOST_ONE_HOT_LEVELS
        treatments = {
            "Treated as codes, since they have leading zeros (numeric=NAME changes that)": is_codes,
            f"Only the {MOST_ONE_HOT_LEVELS} commonest levels get an input": has_rare_levels,
            "Log-transformed (logarithmic= changes that)": column.log_unit,
            "Missing values, filled with the training rows' mean and flagged": column.gaps,
        }
        for treatment, applies in treatments.items():
            if applies:
                self._treated[treatment].append(column.name)

    def _with_sentinels_and_tails(
        self, column: Column, values: Numbers, as_written: bool, logarithmic: bool | None
    ) -> Column:
        """Return the column with its sentinel values, and any transform that shrinks its tails.

        `as_written` says that the user has declared it numeric, which turns off both unless they
        have also asked for its logarithm.
        """
        deciding_values = values[self._deciding]
        if logarithmic or not as_written:
            find = sentinel_days if column.kind == "date" else sentinel_numbers
            if sentinels := find(values[self._has_target], reference=deciding_values):
                how = f"Sentinel values, treated as missing (numeric={column.name} keeps them)"
                rows = np.isin(values, sentinels) & self._has_target
                self._treated[how] += self._cells.quoted(column.name, rows)
                column = replace(column, sentinels=sentinels)
                deciding_values = deciding_values[~np.isin(deciding_values, sentinels)]
        has_missing = np.count_nonzero(~np.isnan(deciding_values)) < np.count_nonzero(
            self._deciding
        )
        column = replace(
            column,
            gaps=bool(has_missing),
            span=(float(np.nanmin(deciding_values)), float(np.nanmax(deciding_values))),
        )
        if logarithmic is None and not as_written:
            low, high = tails.usual_span(deciding_values)
            if (low, high) != column.span:
                # This leaves the usual values almost linear, and brings the outliers near them.
                return replace(column, log_centre=(low + high) / 2, log_unit=(high - low) / 2)
            logarithmic = column.kind == "number" and tails.has_long_tail(deciding_values)
        return replace(column, log_unit=tails.log_unit(deciding_values)) if logarithmic else column

    def _reason_to_drop(self, column: Column, values: Numbers, is_declared: bool) -> str | None:
        if (values == values[0]).all() or np.isnan(values).all():
            return "constant"
        is_curve = self._is_curve and not giveaways.is_named_like_an_identifier(column.name)
        if is_declared or is_curve:
            return None
        is_one_hot = giveaways.marks_a_class(column, values, self._targets, self._classes)
        if is_one_hot or giveaways.recodes_target(column, values, self._targets):
            return "the target in another form (numeric= or categorical= keeps one)"
        if column.kind == "category":
            distinct = len(pd.unique(values))
            if distinct == len(values) or seldom_repeat(distinct, len(values)):
                return "free text or row identifiers"
        if column.kind == "number" and giveaways.is_row_identifier(column, values, self._targets):
            return "row identifiers (numeric=NAME keeps one)"
        return None


def as_input(column: Column, values: Numbers) -> Numbers:
    """Turn the numbers that were read from a column's cells into the values that a table holds.

    Sentinel values become NaN, and the column's log transform is applied if it has one.
    """
    if column.valid_range:
        values = np.where(column.is_invalid(values), np.nan, values)
    if column.sentinels:
        values = np.where(np.isin(values, column.sentinels), np.nan, values)
    if column.log_unit:
        return np.arcsinh((values - column.log_centre) / column.log_unit)
    return values
