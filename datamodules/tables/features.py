"""Decides what each column of a user's table is, and turns it into numbers."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from datamodules.core.columns import MOST_SLOTS, Column, Numbers
from datamodules.core.errors import InputError
from datamodules.core.limits import LIMITS, check_limit
from datamodules.core.names import named, natural_order
from datamodules.tables import spellings, tails
from datamodules.tables.cells import FEW, MOSTLY, Cells, seldom_repeat
from datamodules.tables.notation import NAMES, measures, unit_key
from datamodules.tables.sentinels import sentinel_days, sentinel_numbers

_IDENTIFIER = re.compile(
    r"(?i:unnamed: \d+|(.*[\s_.-])?(id|uuid|index|idx)|row|row.?(no|number)|no\.?|#)|.*[a-z]I[dD]"
)
_MOST_COLUMNS, _MOST_UNITS = 40, 4
_TAKEN_FOR = {
    "number": "Numbers",
    "date": "Dates, taken as a number of days",
    "category": "Categories, one-hot encoded from the training rows",
}


class Features:
    """The usable columns of the rows in `kept`, and a note on each treatment."""

    def __init__(
        self, cells: Cells, kept: NDArray[np.bool_], targets: NDArray[Any], target: str
    ) -> None:
        self._cells, self._kept, self._targets = cells, kept, targets
        self._target_labels = cells.labels(target, NAMES)[kept]
        self._distinct_targets = len(pd.unique(targets))
        self.columns: list[Column] = []
        self.values: list[Numbers] = []
        """For every row of the sheet."""
        self._treated: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, name: str, kind: str | None = None, logarithmic: bool | None = None) -> None:
        """`kind` and `logarithmic` are what the user has said, if anything."""
        if reason := self._cells.sheet.unreadable.get(name):
            self._treated[f"Left out, as {reason}"].append(name)
            return
        if self._cells.is_empty(name):
            self._treated["Left out, as empty"].append(name)
            return
        units = self._cells.find_unit(name)
        column, values = self._read(name, kind or self._kind(name))
        if not kind:
            self._refuse_mixed_units(column, units)
        if reason := self._reason_to_drop(column, values[self._kept], forced=bool(kind)):
            self._treated[f"Left out, as {reason}"].append(name)
            return
        check_limit("categories in a column", len(column.levels), name, f"Try ignore={name}.")
        if column.kind != "category":
            column = self._with_tails(column, values, kind == "number", logarithmic)
        self.columns.append(replace(column, code_page=self._cells.sheet.code_page))
        self.values.append(as_input(column, values))
        self._note_treatments(column, forced=bool(kind))

    @property
    def notes(self) -> list[str]:
        return [f"{how}: {named(names, _MOST_COLUMNS)}." for how, names in self._treated.items()]

    def _kind(self, name: str) -> str:
        if self._cells.is_codes(name):
            return "category"
        if self._cells.share_of_numbers(name) >= MOSTLY or self._cells.is_numbers_with_words(name):
            return "number"
        return "date" if self._cells.share_of_dates(name) >= MOSTLY else "category"

    def _read(self, name: str, kind: str) -> tuple[Column, Numbers]:
        cells = self._cells
        if kind == "category":
            return self._read_category(name)
        advice = f"Mend the cell, or say missing=WORD, categorical={name} or ignore={name}."
        values = cells.days(name) if kind == "date" else cells.numbers(name, advice)
        column = Column(
            name,
            "date" if kind == "date" else "number",
            gaps=bool(np.isnan(values[self._kept]).any()),
            form=cells.forms.get(name, ""),
            unit=cells.units.get(name, ""),
            sign=cells.signs.get(name, ""),
            missing=cells.missing,
        )
        return column, values

    def _read_category(self, name: str) -> tuple[Column, Numbers]:
        cells = self._cells
        # Where NA is the only gap, it is one level whatever it means.
        labels = cells.labels(name, NAMES if len(cells.gap_marks(name)) > 1 else ())
        any_spelling = False
        if not seldom_repeat(labels.nunique(), len(labels)):
            labels, groups = spellings.joined(labels, cells.letter_case)
            if groups:
                how = "Spellings of one level are joined (letter_case=keep parts them)"
                self._treated[how].append(name)
            stay_apart = spellings.several_spellings(labels.unique().tolist())
            any_spelling = cells.letter_case != "keep" and not stay_apart
        levels = tuple(sorted(labels[self._kept].unique().tolist(), key=natural_order))
        column = Column(name, "category", levels, missing=cells.missing, any_spelling=any_spelling)
        return column, _codes(labels, levels)

    def _refuse_mixed_units(self, column: Column, units: int) -> None:
        """Such numbers have been read as a category, which suits only a few that repeat."""
        if 1 < units <= _MOST_UNITS and len(column.levels) > min(FEW, self._kept.sum() / 2):
            levels = pd.Series(list(filter(None, column.levels)))
            examples = levels[~unit_key(measures(levels).unit).duplicated()]
            raise InputError(
                f"The numbers in the column '{column.name}' of {self._cells.sheet.origin} do not "
                f"all have the same unit, as in {named(list(examples), 3)}. Convert them to one, "
                f"or say categorical={column.name} or ignore={column.name}."
            )

    def _note_treatments(self, column: Column, forced: bool) -> None:
        unit = f" (in {column.unit})" if column.unit else ""
        self._treated[_TAKEN_FOR[column.kind]].append(column.name + unit)
        is_codes = not forced and column.levels and self._cells.is_codes(column.name)
        treatments = {
            "Codes, by a leading zero (numeric=NAME changes that)": is_codes,
            f"Only the {MOST_SLOTS} commonest levels get an input": column.levels[MOST_SLOTS:],
            "Taken by their logarithm (logarithmic= changes that)": column.log_unit,
            "Gaps, filled with the training rows' mean and marked": column.gaps,
        }
        for treatment in (text for text, applies in treatments.items() if applies):
            self._treated[treatment].append(column.name)

    def _with_tails(
        self, column: Column, values: Numbers, as_written: bool, logarithmic: bool | None
    ) -> Column:
        """Sets which values mean "missing", and how a long tail or outliers are compressed."""
        own = values[self._kept]
        if logarithmic or not as_written:
            find = sentinel_days if column.kind == "date" else sentinel_numbers
            if sentinels := find(values[self._kept], reference=own):
                how = f"Sentinels, taken for missing values (numeric={column.name} keeps them)"
                rows = np.isin(values, sentinels) & self._kept
                self._treated[how] += self._cells.quoted(column.name, rows)
                column = replace(column, sentinels=sentinels, gaps=True)
                own = own[~np.isin(own, sentinels)]
        column = replace(column, span=(float(np.nanmin(own)), float(np.nanmax(own))))
        if logarithmic is None and not as_written:
            low, high = tails.usual_span(own)
            if (low, high) != column.span:
                # This leaves the usual values almost linear, and brings the outliers near them.
                return replace(column, log_centre=(low + high) / 2, log_unit=(high - low) / 2)
            logarithmic = column.kind == "number" and tails.has_long_tail(own)
        return replace(column, log_unit=tails.log_unit(own)) if logarithmic else column

    def _reason_to_drop(self, column: Column, values: Numbers, forced: bool) -> str | None:
        distinct = len(pd.unique(values))
        if distinct == 1:
            return "constant"
        if forced:
            return None
        if np.array_equal(values, self._targets) or (
            distinct == self._distinct_targets <= LIMITS["classes"]
            and self._cells.labels(column.name, NAMES)[self._kept].equals(self._target_labels)
        ):
            return "equal to the target"
        if column.kind == "category":
            mostly_distinct = distinct == len(values) or seldom_repeat(distinct, len(values))
            return "free text or row identifiers" if mostly_distinct else None
        if column.kind == "number" and (values % 1 == 0).all():
            id_name = _IDENTIFIER.fullmatch(column.name) and distinct > MOSTLY * len(values)
            counts_rows = values[0] in (0, 1) and (np.diff(values) == 1).all()
            if counts_rows or id_name or column.name == "Unnamed: 0":
                return "row identifiers (numeric=NAME keeps one)"
        return None


def read_features(cells: Cells, columns: Sequence[Column]) -> Numbers:
    """New rows, by the columns' names, as the study read its own: (rows, columns)."""

    def read(column: Column) -> Numbers:
        name = cells.sheet.find(column.name)
        known = (cells.forms, column.form), (cells.units, column.unit), (cells.signs, column.sign)
        for by_name, value in known:
            if value:
                by_name[name] = value
        if column.kind == "category":
            labels = cells.labels(name, column.levels)
            if column.any_spelling:
                labels = spellings.respelled(labels, column.levels)
            return _codes(labels, column.levels)
        return cells.days(name) if column.kind == "date" else cells.numbers(name)

    cells.missing += columns[0].missing
    try:
        return np.column_stack([read(column) for column in columns])
    except InputError as error:
        names = named([column.name for column in columns])
        raise InputError(f"{error} The model reads: {names}.") from None


def as_input(column: Column, values: Numbers) -> Numbers:
    """What the table holds for values that were read from cells."""
    if column.strays and column.span:
        return np.where(tails.far_from(values, column.span), np.nan, values)
    if column.sentinels:
        values = np.where(np.isin(values, column.sentinels), np.nan, values)
    if column.log_unit:
        return np.arcsinh((values - column.log_centre) / column.log_unit)
    return values


def _codes(labels: "pd.Series[str]", levels: Sequence[str]) -> Numbers:
    return pd.Index(list(levels), dtype="str").get_indexer(pd.Index(labels)).astype(np.float64)
