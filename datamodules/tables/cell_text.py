"""Reads a sheet's cells as text: which are missing, their labels, and how messages quote them."""

from collections.abc import Collection
from typing import NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_bool_dtype, is_numeric_dtype

from datamodules.core.errors import InputError
from datamodules.core.names import named
from datamodules.tables import notation
from datamodules.tables.sheet import Sheet

_SAMPLE = 2_000
"""The number of cells from which a column's kind is judged."""


class CellText:
    """The text of a sheet's cells. Its subclass `Cells` also parses numbers and dates.

    Args:
        sheet: The table, as its file holds it.
        missing: Further markers of a missing value, which the user has named.
    """

    def __init__(self, sheet: Sheet, missing: Collection[str]) -> None:
        self.sheet, self.missing = sheet, tuple(missing)
        self._texts: dict[str, pd.Series[str]] = {}

    def is_empty(self, column: str) -> bool:
        """Return whether all of the column's values are missing."""
        if self._is_typed_number(column):
            return not self.sheet.cells[column].notna().any()
        return len(self._present(column)) == 0

    def missing_markers(self, column: str) -> set[str]:
        """Return the markers in this column that may stand for a missing value, such as `NA`."""
        text = self._stripped(column)
        return set(text[self._is_missing(text)].unique())

    def labels(self, column: str, names: Collection[str] = ()) -> "pd.Series[str]":
        """Return each row's label, with an empty string for a missing value.

        `1.0` becomes `1` and `TRUE` becomes `true`, since programs differ in writing them. An
        ambiguous marker such as `NA` stays a label only if it is among `names`.
        """
        real_labels = set(names) & set(notation.AMBIGUOUS_MARKERS) - set(self.missing)
        codes, distinct = pd.factorize(self._stripped(column))  # Each spelling is read once.
        text = pd.Series(distinct, dtype="str")
        text = text.mask(self._is_missing(text) & ~text.isin(real_labels), "")
        if not text.str.fullmatch("[!-~]*").all():  # Plain ASCII without spaces needs no more.
            text = text.str.normalize("NFC").str.replace(notation.SPACES, " ", regex=True)
        text = text.str.replace(r"^(-?\d+)[.,]0{1,2}$", r"\1", regex=True)
        text = text.mask(text.str.lower().isin(("true", "false")), text.str.lower())
        return text.take(codes).set_axis(self.sheet.cells.index)

    def quoted(self, column: str, chosen: NDArray[np.bool_]) -> list[str]:
        """Return a phrase such as `-999 in rows 4, 7` for each distinct value of these rows."""
        values = self.sheet.cells[column][chosen].astype("str")
        phrases = []
        for value, rows in values.groupby(values, sort=False).groups.items():
            noun = "rows" if len(rows) > 1 else "row"
            phrases.append(f"{value} in {noun} {named(list(map(str, rows)), 5)}")
        return phrases

    def refuse(
        self, column: str, wrong: "pd.Series[bool]", fault: str, advice: str = ""
    ) -> NoReturn:
        """Raise an InputError that quotes the first `wrong` cell, followed by its `fault`."""
        row = wrong.idxmax()
        value = str(self.sheet.cells.at[row, column])[:60]
        message = f"Row {row} of {self.sheet.origin}: '{value}' in the column '{column}' {fault}."
        raise InputError(f"{message} {advice}".strip())

    def _is_typed_number(self, column: str) -> bool:
        """Return whether the file itself stores the column as numbers, as Parquet does."""
        values = self.sheet.cells[column]
        if values.dtype == object:
            return infer_dtype(values[:_SAMPLE]) == "decimal" == infer_dtype(values)
        return is_numeric_dtype(values) and not is_bool_dtype(values)

    def _has_digits(self, column: str) -> bool:
        return bool(self._sample(column).str.contains(r"\d").any())

    def _is_missing(
        self, text: "pd.Series[str]", further: Collection[str] = ()
    ) -> "pd.Series[bool]":
        markers = (*notation.MISSING_MARKERS, *further, *map(str.lower, self.missing))
        return text.str.lower().isin(markers)

    def _present(self, column: str) -> "pd.Series[str]":
        """Return the cells that are not missing, without the spaces around them."""
        if column not in self._texts:
            text = self._stripped(column)
            is_missing = self._is_missing(text, notation.MISSING_AMONG_NUMBERS)
            self._texts = {column: text[~is_missing]}  # Only one is cached, to bound the memory.
        return self._texts[column]

    def _stripped(self, column: str) -> "pd.Series[str]":
        return self.sheet.cells[column].astype("str").fillna("").str.strip()

    def _sample(self, column: str) -> "pd.Series[str]":
        text = self._present(column)
        return text.iloc[:: max(1, len(text) // _SAMPLE)]
