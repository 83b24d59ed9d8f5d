"""Decides what each column of a user's table is, and turns it into numbers."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from datamodules.core.columns import MOST_SLOTS, Column
from datamodules.core.errors import InputError
from datamodules.core.limits import LIMITS, check_limit
from datamodules.tables.cells import Cells, Numbers, natural_order

_MOSTLY = 0.9  # With this share of numbers or dates, a column's other cells are slips.
_IDENTIFIER = re.compile(
    r"(?i:unnamed: \d+|(.*[\s_.-])?(id|uuid|index|idx)|row|row.?(no|number)|no\.?|#)|.*[a-z]I[dD]"
)
_MOST_NAMED = 8


class Features:
    """The usable columns of the rows in `kept`, and a note on each treatment."""

    def __init__(
        self, cells: Cells, kept: NDArray[np.bool_], targets: NDArray[Any], target: str
    ) -> None:
        self._cells, self._kept, self._targets = cells, kept, targets
        self._target_labels = cells.labels(target)[kept]
        self.columns: list[Column] = []
        self.values: list[Numbers] = []
        """For every row of the sheet."""
        self._treated: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, name: str, kind: str | None = None) -> None:
        """`kind` is what the user said that the column is."""
        if self._cells.is_empty(name):
            self._treated["Left out, as empty"].append(name)
            return
        column, values = self._read(name, kind or self._kind(name))
        if reason := self._reason_to_drop(column, values[self._kept], forced=bool(kind)):
            self._treated[f"Left out, as {reason}"].append(name)
            return
        check_limit("categories in a column", len(column.levels), name, f"Try ignore={name}.")
        self.columns.append(column)
        self.values.append(values)
        treatments = {
            "Categories, one-hot encoded from the training rows": column.levels,
            f"Only the {MOST_SLOTS} commonest levels get an input": column.levels[MOST_SLOTS:],
            "Levels that differ only in letter case stay apart": has_case_twins(column.levels),
            "Dates, taken as a number of days": column.kind == "date",
            "Gaps, filled with the training rows' mean and marked": column.gaps,
        }
        for treatment in (text for text, applies in treatments.items() if applies):
            self._treated[treatment].append(name)

    @property
    def notes(self) -> list[str]:
        return [f"{treatment}: {named(names)}." for treatment, names in self._treated.items()]

    def _kind(self, name: str) -> str:
        if self._cells.share_of_numbers(name) >= _MOSTLY or self._cells.is_numbers_with_words(name):
            return "number"
        return "date" if self._cells.share_of_dates(name) >= _MOSTLY else "category"

    def _read(self, name: str, kind: str) -> tuple[Column, Numbers]:
        if kind == "category":
            labels = self._cells.labels(name)
            levels = tuple(sorted(labels[self._kept].unique(), key=natural_order))
            return Column(name, "category", levels), _codes(labels, levels)
        advice = f"Mend or empty the cell, or say categorical={name} or ignore={name}."
        values = self._cells.days(name) if kind == "date" else self._cells.numbers(name, advice)
        gaps = bool(np.isnan(values[self._kept]).any())
        form = self._cells.forms.get(name, "")
        return Column(name, "date" if kind == "date" else "number", (), gaps, form), values

    def _reason_to_drop(self, column: Column, values: Numbers, forced: bool) -> str | None:
        distinct = len(pd.unique(values))
        if distinct == 1:
            return "constant"
        if forced:
            return None
        if np.array_equal(values, self._targets) or (
            distinct <= LIMITS["classes"]
            and self._cells.labels(column.name)[self._kept].equals(self._target_labels)
        ):
            return "equal to the target"
        if column.kind == "category":
            mostly_distinct = distinct == len(values) or distinct > max(len(values) / 2, 50)
            return "free text or row identifiers" if mostly_distinct else None
        if column.kind == "number" and (values % 1 == 0).all():
            id_name = _IDENTIFIER.fullmatch(column.name) and distinct > _MOSTLY * len(values)
            counts_rows = values[0] in (0, 1) and (np.diff(values) == 1).all()
            if counts_rows or id_name or column.name == "Unnamed: 0":
                return "row identifiers (numeric=NAME keeps one)"
        return None


def read_features(cells: Cells, columns: Sequence[Column]) -> Numbers:
    """New rows, by the columns' names, as the study read its own: (rows, columns)."""

    def read(column: Column) -> Numbers:
        name = cells.sheet.find(column.name)
        if column.form:
            cells.forms[name] = column.form
        if column.kind == "category":
            return _codes(cells.labels(name), column.levels)
        return cells.days(name) if column.kind == "date" else cells.numbers(name)

    try:
        return np.column_stack([read(column) for column in columns])
    except InputError as error:
        names = named([column.name for column in columns])
        raise InputError(f"{error} The model reads: {names}.") from None


def has_case_twins(labels: Sequence[str]) -> bool:
    return len({label.casefold() for label in labels}) < len(labels)


def named(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)


def _codes(labels: "pd.Series[str]", levels: Sequence[str]) -> Numbers:
    return pd.Index(list(levels), dtype="str").get_indexer(pd.Index(labels)).astype(np.float64)
