"""Decides what each column of a user's table is, and reads its cells as numbers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from datamodules.core.columns import Column, Numbers
from datamodules.core.errors import InputError
from datamodules.core.names import named, natural_order
from datamodules.core.sources import TableSource
from datamodules.tables import spellings
from datamodules.tables.cells import FEW_VALUES, NEARLY_ALL, Cells, seldom_repeat
from datamodules.tables.notation import AMBIGUOUS_MARKERS, split_units, unit_key

_MOST_UNITS = 4
"""A column whose numbers have more different suffixes than this holds codes, and not mixed
units."""


class ReadColumn(NamedTuple):
    """A column as the file has it, before anything is fitted to its values."""

    column: Column
    values: Numbers
    """A value for every row of the sheet: a number, days since 1970, or the index of a level."""
    is_declared: bool = False
    """Whether the user has said what kind of column it is."""
    logarithmic: bool | None = None
    """Whether the user wants its logarithm, or None if they have not said."""


class ColumnReader:
    """Reads every column that has no other role, such as the target's, into `columns`.

    Only the rows that are marked in `has_target` decide a category's levels.
    """

    def __init__(self, source: TableSource, cells: Cells, has_target: NDArray[np.bool_]) -> None:
        self._cells, self._has_target = cells, has_target
        self.columns: list[ReadColumn] = []
        self.treated: defaultdict[str, list[str]] = defaultdict(list)
        """The names of the columns, by a phrase that says how they were read."""
        sheet = cells.sheet
        roles = (source.target, source.group, source.time, source.split_column, *source.ignore)
        taken = {sheet.find(name) for name in roles if name is not None}
        logs = {sheet.find(name) for name in source.logarithmic or ()}
        if sheet.find(source.target) in logs:
            raise InputError(
                "logarithmic is for features. Take the target's logarithm in the file."
            )
        kinds = {sheet.find(name): "category" for name in source.categorical}
        kinds |= {sheet.find(name): "date" for name in source.dated}
        kinds |= {sheet.find(name): "number" for name in (*source.numeric, *logs)}
        for name in sheet.cells.columns:
            if name not in taken:
                logarithmic = None if source.logarithmic is None else name in logs
                self._add(name, kinds.get(name), logarithmic)

    def _add(self, name: str, kind: str | None, logarithmic: bool | None) -> None:
        """Read one column, as the `kind` that the user has named or else as it appears to be."""
        if reason := self._cells.sheet.unreadable.get(name):
            self.treated[f"Left out, as {reason}"].append(name)
            return
        if self._cells.is_empty(name):
            self.treated["Left out, as empty"].append(name)
            return
        units = self._cells.find_unit(name)
        column, values = self._read(name, kind or self._kind(name))
        if not kind:
            self._refuse_mixed_units(column, units)
        self.columns.append(ReadColumn(column, values, bool(kind), logarithmic))

    def _kind(self, name: str) -> str:
        if self._cells.is_codes(name):
            return "category"
        if self._cells.share_of_numbers(name) >= NEARLY_ALL or self._cells.is_numbers_with_words(
            name
        ):
            return "number"
        return "date" if self._cells.share_of_dates(name) >= NEARLY_ALL else "category"

    def _read(self, name: str, kind: str) -> tuple[Column, Numbers]:
        cells = self._cells
        if kind == "category":
            return self._read_category(name)
        advice = f"Correct the cell, or set missing=WORD, categorical={name} or ignore={name}."
        values = cells.days(name) if kind == "date" else cells.numbers(name, advice)
        column = Column(
            name,
            "date" if kind == "date" else "number",
            form=cells.forms.get(name, ""),
            unit=cells.units.get(name, ""),
            sign=cells.signs.get(name, ""),
            missing=cells.missing,
        )
        return column, values

    def _read_category(self, name: str) -> tuple[Column, Numbers]:
        cells = self._cells
        # If NA is the column's only marker, it is one level whatever it means. Beside another
        # marker it may be a real label, and so gets a level of its own.
        has_several_markers = len(cells.missing_markers(name)) > 1
        labels = cells.labels(name, AMBIGUOUS_MARKERS if has_several_markers else ())
        any_spelling = False
        if not seldom_repeat(labels.nunique(), len(labels)):
            labels, groups = spellings.joined(labels, cells.letter_case)
            if groups:
                how = "Spellings of one level are joined (letter_case=keep separates them)"
                self.treated[how].append(name)
            stay_apart = spellings.several_spellings(labels.unique().tolist())
            any_spelling = cells.letter_case != "keep" and not stay_apart
        levels = tuple(sorted(labels[self._has_target].unique().tolist(), key=natural_order))
        column = Column(name, "category", levels, missing=cells.missing, any_spelling=any_spelling)
        return column, _codes(labels, levels)

    def _refuse_mixed_units(self, column: Column, units: int) -> None:
        """Refuse numbers in several units, unless they are few enough to be a real category."""
        if 1 < units <= _MOST_UNITS and len(column.levels) > min(
            FEW_VALUES, self._has_target.sum() / 2
        ):
            levels = pd.Series(list(filter(None, column.levels)))
            examples = levels[~unit_key(split_units(levels).unit).duplicated()]
            raise InputError(
                f"The numbers in the column '{column.name}' of {self._cells.sheet.origin} do not "
                f"all have the same unit, as in {named(list(examples), 3)}. Convert them to one, "
                f"or set categorical={column.name} or ignore={column.name}."
            )


def read_features(cells: Cells, columns: Sequence[Column]) -> Numbers:
    """Read new rows as the study read its own, and return them shaped (rows, columns)."""

    def read(column: Column) -> Numbers:
        name = cells.sheet.find(column.name)
        if column.form:
            cells.forms[name] = column.form
        if column.unit:
            cells.units[name] = column.unit
        if column.sign:
            cells.signs[name] = column.sign
        if column.kind == "category":
            labels = cells.labels(name, column.levels)
            if column.any_spelling:
                labels = spellings.respelled(labels, column.levels)
            return _codes(labels, column.levels)
        return cells.days(name) if column.kind == "date" else cells.numbers(name)

    cells.missing += columns[0].missing  # All columns hold the same markers.
    try:
        return np.column_stack([read(column) for column in columns])
    except InputError as error:
        names = named([column.name for column in columns])
        raise InputError(f"{error} The model reads: {names}.") from None


def _codes(labels: "pd.Series[str]", levels: Sequence[str]) -> Numbers:
    """Return each label's index among the levels, or -1 if it is none of them."""
    return pd.Index(list(levels), dtype="str").get_indexer(pd.Index(labels)).astype(np.float64)
