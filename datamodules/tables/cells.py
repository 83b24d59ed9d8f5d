"""Parses a sheet's columns as numbers or dates, and raises an error where a cell is ambiguous."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_timedelta64_dtype

from datamodules.core.columns import MOST_ONE_HOT_LEVELS, Numbers
from datamodules.core.errors import InputError
from datamodules.tables import notation, times
from datamodules.tables.cell_text import CellText
from datamodules.tables.notation import (
    Mark,
    floats,
    possible_marks,
    split_units,
    undecorated,
    unit_key,
)
from datamodules.tables.sheet import Sheet

_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("us")  # Nanoseconds cannot reach the year 9999.
_LATEST_SHORT_YEAR = 2035
"""A year of two digits that is read as later than this may as well be of the last century."""
_DATE_ADVICE = "Write it as 2024-03-30 or 2024-03-30T10:00+01:00, or set missing=WORD."
_SECONDS_PER_DAY = 86_400
_LARGEST_NUMBER = 1e150
"""The square of a much larger number, which standardising needs, would not be finite."""
_SEAT_LETTER = "[AC-JLN-Z]"
"""One capital after a number makes a label, such as seat 12A. K, M and B are magnitudes."""
_MOST_WORDS = 2
"""A column of many numbers is still read as numbers if it holds up to this many other words."""
_LEVELS_ALWAYS_ALLOWED = 50
FEW_VALUES = 20
"""A column with up to this many distinct values may be a category and not a measurement."""
NEARLY_ALL = 0.9
"""The share of a column's cells that decides its kind. The other cells are taken for typos."""


class Cells(CellText):
    """A sheet's cells, with methods that parse a column as numbers, dates or labels.

    The arguments are the options of a `TableSource`, which settle what the file leaves open.

    Args:
        sheet: The table, as its file holds it.
        decimal: The decimal mark: `auto`, `point` or `comma`.
        dates: The order of day and month: `auto`, `day-first` or `month-first`.
        missing: Further markers of a missing value.
        letter_case: Whether case tells labels apart: `auto`, `ignore` or `keep`.
    """

    def __init__(
        self,
        sheet: Sheet,
        decimal: str = "auto",
        dates: str = "auto",
        missing: Collection[str] = (),
        letter_case: str = "auto",
    ) -> None:
        super().__init__(sheet, missing)
        self._decimal, self._dates, self.letter_case = decimal, dates, letter_case
        # Parsing a column fills these in. For new rows, a saved model's columns do so first.
        self.units: dict[str, str] = {}
        """Each column's unit, such as `kg`."""
        self.signs: dict[str, str] = {}
        """Each column's currency sign."""
        self.forms: dict[str, str] = {}
        """Each column's decimal mark or order of day and month, or `time` for durations."""

    def of(self, sheet: Sheet) -> "Cells":
        """Return another sheet's cells, to be read with the same options."""
        return Cells(sheet, self._decimal, self._dates, self.missing, self.letter_case)

    def share_of_numbers(self, column: str) -> float:
        """Return the share of the column's non-missing cells that are numbers in any notation."""
        if self._is_typed_number(column):
            return 1.0
        text = self._sample(column)
        if text.str.fullmatch(notation.PLAIN_NUMBER).all() and len(text):
            return 1.0
        if self._is_many_times(column):
            return 1.0
        return float(
            undecorated(self._unitless(column, text)).str.fullmatch(notation.ANY_NUMBER).mean()
        )

    def is_codes(self, column: str) -> bool:
        """Return whether the column holds codes with leading zeros, such as postcodes.

        Codes repeat, and do not count up as 001 to 365 do.
        """
        if self._is_typed_number(column):
            return False
        text = self._present(column)
        if not text.str.fullmatch(notation.CODE).any():
            return False
        digits = text[text.str.fullmatch(r"[0-9]{1,30}")]
        if len(digits) <= NEARLY_ALL * len(text) or seldom_repeat(digits.nunique(), len(text)):
            return False
        values = floats(digits.drop_duplicates())
        are_sparse = bool(values.max() - values.min() > 2 * len(values))
        return len(values) <= FEW_VALUES or are_sparse

    def find_unit(self, column: str) -> int:
        """Return how many different units the column's numbers have.

        A single one goes in `units`.
        """
        if self._is_typed_number(column):
            return 0
        sample = self._sample(column)
        if not self._has_digits(column) or not self.share_of_numbers(column) < 1:
            return 0
        parts = split_units(sample)
        parts = parts[undecorated(parts.number).str.fullmatch(notation.ANY_NUMBER)]
        # Among a few levels, one such as "10+ years" is a level too, and not a typo.
        share = 1 if sample.nunique() <= FEW_VALUES else NEARLY_ALL
        if len(parts) < share * len(sample) or not (parts.unit != "").any():
            return 0
        units = parts.unit[(parts.unit != "") | (parts.number != "0")]  # Zero needs no unit.
        if (count := unit_key(units).nunique()) == 1:
            self.units[column] = units.mode().iloc[0]
        return 0 if units.str.fullmatch(_SEAT_LETTER).any() else count

    def is_numbers_with_words(self, column: str) -> bool:
        """Return whether the column has many distinct numbers and a word or two, as `unknown`."""
        text = undecorated(self._sample(column)).drop_duplicates()
        numbers = int(text.str.fullmatch(notation.ANY_NUMBER).sum())
        return numbers > FEW_VALUES and len(text) - numbers <= _MOST_WORDS

    def share_of_dates(self, column: str) -> float:
        """Return the share of the column's non-missing cells that look like dates."""
        return float(self._sample(column).str.lower().str.fullmatch(times.DATE).mean())

    def numbers(self, column: str, advice: str = "") -> Numbers:
        """Return each row's number, with NaN for a missing value.

        Raises:
            InputError: If a cell is ambiguous, or is not a number. For the latter, the message
                ends with `advice`.
        """
        if self._is_typed_number(column):
            values = self.sheet.cells[column].astype("float64")
        elif self._is_plain(column):
            values = floats(self._present(column))
            self.forms[column] = "point"
        elif self._is_times(column):
            values = times.seconds(self._present(column))
            self.forms[column] = "time"
        else:
            values = self._formatted_numbers(column, advice)
        if self.missing:  # They are compared as numbers, so that -1 matches -1.0 too.
            markers = pd.to_numeric(pd.Series(self.missing), errors="coerce")
            values = values.mask(values.isin(markers))
        if (huge := values.abs() > _LARGEST_NUMBER).any():
            self.refuse(column, huge, "is too large to compute with")
        return self._for_all_rows(values)

    def numbers_among_text(self, column: str) -> Numbers:
        """Return the numbers of a column that may also hold labels such as Total, which are NaN."""
        # A copy does the parsing, since the units and marks that it finds may be due to such rows.
        scratch = self.of(self.sheet)
        scratch._texts = self._texts
        if not scratch._is_typed_number(column) and not scratch._has_digits(column):
            return np.full(len(self.sheet.cells), np.nan)
        scratch.find_unit(column)
        if not scratch.share_of_numbers(column) > 0.5:
            return np.full(len(self.sheet.cells), np.nan)
        try:
            return scratch.numbers(column)
        except InputError:
            text = scratch._unitless(column, scratch._present(column))
            is_number = undecorated(text).str.fullmatch(notation.ANY_NUMBER)
            cells = text[is_number].reindex(self.sheet.cells.index).to_frame(column)
            return self.of(replace(self.sheet, cells=cells)).numbers(column)

    def days(self, column: str) -> Numbers:
        """Return each row's date as days since 1970, with NaN for a missing value."""
        moments = self.sheet.cells[column]
        if is_datetime64_any_dtype(moments):
            moments = pd.to_datetime(moments, utc=True).dt.as_unit("us")
        else:
            text = self._present(column)
            year_last = text.str.lower().str.fullmatch(times.YEAR_LAST)
            day_first = bool(year_last.any()) and self._day_first(column, text[year_last])
            parts = (
                times.moments(text[~year_last], day_first=False),
                times.moments(text[year_last], day_first),
            )
            moments = pd.concat(parts).sort_index()
            if moments.isna().any():
                self.refuse(column, moments.isna(), "is not a date", _DATE_ADVICE)
            short_year = ~text.str.contains(r"\d{4}")
            if (far := short_year & (moments.dt.year > _LATEST_SHORT_YEAR)).any():
                self.refuse(column, far, "could lie in either century", "Write the year in full.")
        return self._for_all_rows((moments - _EPOCH).dt.total_seconds() / _SECONDS_PER_DAY)

    def _is_times(self, column: str) -> bool:
        """Return whether all cells are times of day or durations, which are read as seconds."""
        text = self._present(column)
        if len(text) == 0 or not re.fullmatch(times.DURATION, text.iloc[0].lower()):
            return False
        text = text.str.lower()
        colons = set(text.str.count(":").unique())
        # "3 days" alone is a number with a unit, and beside 1:02:10, 59:30 may be in minutes.
        is_typed = is_timedelta64_dtype(self.sheet.cells[column])
        is_clear = is_typed or self.forms.get(column) == "time" or len(colons - {0}) == 1
        return is_clear and bool(text.str.fullmatch(times.DURATION).all())

    def _is_many_times(self, column: str) -> bool:
        """Return whether it holds many times. A few, such as shifts' starts, are a category."""
        text = self._sample(column)
        return text.nunique() > min(MOST_ONE_HOT_LEVELS, len(text) / 2) and self._is_times(column)

    def _unitless(self, column: str, text: "pd.Series[str]") -> "pd.Series[str]":
        """Remove the column's unit. A cell with another unit keeps it, and so is not a number."""
        if not (unit := self.units.get(column)):
            return text
        parts = split_units(text)
        return parts.number.where(unit_key(parts.unit) == unit_key(pd.Series([unit]))[0], text)

    def _for_all_rows(self, values: "pd.Series[Any]") -> Numbers:
        """Return an array with an entry for each row of the sheet, and NaN for those left out."""
        return values.reindex(self.sheet.cells.index).to_numpy(np.float64)

    def _is_plain(self, column: str) -> bool:
        """Return whether all cells are plain numbers whose points are surely decimal marks."""
        if not self._present(column).str.fullmatch(notation.PLAIN_NUMBER).all():
            return False
        # 1.234 may be over a thousand, unless some cell of the column cannot be read that way.
        may_be_comma = self._sample(column).str.fullmatch(notation.NUMBER_FORMS["comma"]).all()
        return self._decimal != "comma" and not may_be_comma

    def _formatted_numbers(self, column: str, advice: str) -> "pd.Series[float]":
        """Parse numbers that may have units, currencies, separators of thousands or a % sign."""
        self._check_currency(column)
        text = undecorated(self._unitless(column, self._present(column)))
        fits = {mark: text.str.fullmatch(form) for mark, form in notation.NUMBER_FORMS.items()}
        marks = [mark for mark in fits if self._decimal in ("auto", mark)]
        mark = max(marks, key=lambda mark: fits[mark].sum())
        if (wrong := ~fits[mark]).any():
            if (fits["point"] | fits["comma"])[wrong].iloc[0]:
                self.refuse(column, wrong, f"does not have a decimal {mark} like the others")
            in_unit = f" in {self.units[column]}" if column in self.units else ""
            self.refuse(column, wrong, f"is not a number{in_unit}", advice)

        marked = text.str.contains("[.,]")
        if len(marks) > 1 and all(fit.all() for fit in fits.values()) and marked.any():
            mark = self._settled_mark(column, text, marked)
        if marked.any():
            self.forms[column] = mark
        thousands_separators = "[, ']" if mark == "point" else "[. ']"
        text = text.str.replace(thousands_separators, "", regex=True)
        values = floats(text.str.replace(",", ".").str.removesuffix("%"))

        percent = text.str.endswith("%")
        if percent.any() and (doubtful := ~percent & (values.abs() > 1)).any():
            self.refuse(column, doubtful, "has no % sign, unlike other rows")
        return values.mask(percent, values / 100)

    def _check_currency(self, column: str) -> None:
        """Note the column's currency sign, and refuse a cell that has another."""
        text = self._present(column)
        rows = {sign: text.str.contains(sign, regex=False) for sign in notation.CURRENCY_SIGNS}
        used = {sign: has for sign, has in rows.items() if has.any()}
        if len(used) > 1:
            self.refuse(column, min(used.values(), key=sum), "has another currency than other rows")
        for sign, has in used.items():
            if (known := self.signs.setdefault(column, sign)) != sign:
                self.refuse(column, has, f"is not in {known}, as the study's rows are")

    def _settled_mark(self, column: str, text: "pd.Series[str]", marked: "pd.Series[bool]") -> Mark:
        """Choose the decimal mark of a column that can be read with either, or else ask the user.

        The sheet's other columns decide first, then the study's own file, then the delimiter.
        """
        known, delimiter = self.forms.get(column), self.sheet.delimiter
        # A point is likely to separate thousands only in a file that is delimited by semicolons.
        doubtful = delimiter == ";" or text.str.contains(",").any()
        mark: Mark | None = None if doubtful else "point"
        if len(self._marks_shown) == 1:
            (mark,) = self._marks_shown
        elif known and (doubtful or delimiter == "\t"):
            mark = "comma" if known == "comma" else "point"
        # A spreadsheet's own numbers come with a point, whatever the study's file had.
        may_be_typed = not delimiter and not text[marked].str.contains(",|0$").any()
        if mark is None or (known not in (None, mark) and not may_be_typed):
            fault = "is ambiguous: its mark may separate thousands or decimals"
            self.refuse(column, marked, fault, "Choose with decimal=point or decimal=comma.")
        return mark

    @cached_property
    def _marks_shown(self) -> set[Mark]:
        """The decimal marks that are the only possible one for some column of the sheet."""
        columns = [name for name in self.sheet.cells.columns if not self._is_typed_number(name)]
        texts = (self._unitless(column, self._sample(column)) for column in columns)
        possible = (possible_marks(undecorated(text)) for text in texts)
        return {marks[0] for marks in possible if len(marks) == 1}

    def _day_first(self, column: str, text: "pd.Series[str]") -> bool:
        """Return whether the day comes before the month in these dates, or else ask the user."""
        parts = text.str.extract(r"(\d+)\D+(\d+)").astype(int)
        fits = {"day-first": parts[1] <= 12, "month-first": parts[0] <= 12}
        orders = [order for order in fits if self._dates in ("auto", order)]
        order = max(orders, key=lambda order: fits[order].sum())
        if not fits[order].all():
            self.refuse(column, ~fits[order], f"is not {order} like the other dates")
        unclear = parts[0] != parts[1]
        if len(orders) > 1 and all(fit.all() for fit in fits.values()) and unclear.any():
            if column not in self.forms:
                advice = "Choose with dates=day-first or dates=month-first."
                self.refuse(column, unclear, "is ambiguous: day or month may come first", advice)
            order = self.forms[column]
        self.forms[column] = order
        return order == "day-first"


def seldom_repeat(distinct: int, rows: int) -> bool:
    """Return whether this many distinct values among these rows are too many for a category."""
    return distinct > max(rows / 2, _LEVELS_ALWAYS_ALLOWED)
