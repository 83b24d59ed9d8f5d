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
from datamodules.tables.cells import FEW, MOSTLY, Cells, seldom_repeat
from datamodules.tables.notation import NAMES, measures, unit_key

_MOST_UNITS = 4


class ReadColumn(NamedTuple):
    """A column as the file has it, before anything is fitted to its values."""

    column: Column
    values: Numbers
    """For every row of the sheet: numbers, days, or indices into the column's levels."""
    is_declared: bool = False
    """Whether the user has said what kind of column it is."""
    logarithmic: bool | None = None
    """What the user has said of its logarithm, if anything."""


class ColumnReader:
    """Reads the columns that may be features, of which only the rows in `kept` count."""

    def __init__(self, source: TableSource, cells: Cells, kept: NDArray[np.bool_]) -> None:
        self._cells, self._kept = cells, kept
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
                self._add(
                    name, kinds.get(name), None if source.logarithmic is None else name in logs
                )

    def _add(self, name: str, kind: str | None, logarithmic: bool | None) -> None:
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
                self.treated[how].append(name)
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


def _codes(labels: "pd.Series[str]", levels: Sequence[str]) -> Numbers:
    return pd.Index(list(levels), dtype="str").get_indexer(pd.Index(labels)).astype(np.float64)
