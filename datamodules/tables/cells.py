"""Reads a sheet's columns as numbers, dates or labels, and refuses to guess."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import (
    infer_dtype,
    is_bool_dtype,
    is_datetime64_any_dtype,
    is_numeric_dtype,
    is_timedelta64_dtype,
)

from datamodules.core.columns import MOST_SLOTS, Numbers
from datamodules.core.errors import InputError
from datamodules.core.names import named
from datamodules.tables import notation, times
from datamodules.tables.notation import Mark, bare, floats, measures, possible_marks, unit_key
from datamodules.tables.sheet import Sheet

_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("us")  # Nanoseconds cannot reach the year 9999.
_LATEST_SHORT_YEAR = 2035
_DATE_ADVICE = "Write it as 2024-03-30 or 2024-03-30T10:00+01:00, or say missing=WORD."
_SAMPLE = 2_000
FEW = 20
"""Up to so many different values, a column may be a list of levels."""
MOSTLY = 0.9
"""With this share of numbers or dates, a column's other cells are slips."""


class Cells:
    """`decimal`, `dates` and `letter_case` settle what the file itself leaves open."""

    def __init__(
        self,
        sheet: Sheet,
        decimal: str = "auto",
        dates: str = "auto",
        missing: Collection[str] = (),
        letter_case: str = "auto",
    ) -> None:
        self.sheet, self._decimal, self._dates = sheet, decimal, dates
        self.missing, self.letter_case = tuple(missing), letter_case
        self.units: dict[str, str] = {}
        """By column: as found, or as known from before."""
        self.signs: dict[str, str] = {}
        """By column, its currency's: as found, or as known from before."""
        self.forms: dict[str, str] = {}
        """By column, its decimal mark or order of dates: as found, or as known from before."""
        self._texts: dict[str, pd.Series[str]] = {}

    def of(self, sheet: Sheet) -> "Cells":
        """Another sheet's cells, read with the same settings."""
        return Cells(sheet, self._decimal, self._dates, self.missing, self.letter_case)

    def share_of_numbers(self, column: str) -> float:
        if self._is_typed_number(column):
            return 1.0
        text = self._sample(column)
        if text.str.fullmatch(notation.PLAIN).all() and len(text):
            return 1.0
        if self._is_many_times(column):
            return 1.0
        return float(bare(self._unitless(column, text)).str.fullmatch(notation.ANY_FORM).mean())

    def is_codes(self, column: str) -> bool:
        """Digits with a leading zero that repeat, and that do not count as 001 to 365 do."""
        if self._is_typed_number(column):
            return False
        text = self._present(column)
        if not text.str.fullmatch(notation.CODE).any():
            return False
        digits = text[text.str.fullmatch(r"[0-9]{1,30}")]
        if len(digits) <= MOSTLY * len(text) or seldom_repeat(digits.nunique(), len(text)):
            return False
        values = floats(digits.drop_duplicates())
        return len(values) <= FEW or bool(values.max() - values.min() > 2 * len(values))

    def find_unit(self, column: str) -> int:
        """Notes it, if the column's numbers share one. Gives how many different ones they have."""
        if self._is_typed_number(column):
            return 0
        sample = self._sample(column)
        if not self._has_digits(column) or not self.share_of_numbers(column) < 1:
            return 0
        parts = measures(sample)
        parts = parts[bare(parts.number).str.fullmatch(notation.ANY_FORM)]
        # Among a few levels, one such as "10+ years" is no slip.
        share = 1 if sample.nunique() <= FEW else MOSTLY
        if len(parts) < share * len(sample) or not (parts.unit != "").any():
            return 0
        units = parts.unit[(parts.unit != "") | (parts.number != "0")]
        if (count := unit_key(units).nunique()) == 1:
            self.units[column] = units.mode().iloc[0]
        return 0 if units.str.fullmatch("[AC-JLN-Z]").any() else count  # Seats, such as 12A.

    def is_numbers_with_words(self, column: str) -> bool:
        """Many different numbers and one or two words, such as `missing`."""
        text = bare(self._sample(column)).drop_duplicates()
        numbers = int(text.str.fullmatch(notation.ANY_FORM).sum())
        return numbers > 20 and len(text) - numbers <= 2

    def share_of_dates(self, column: str) -> float:
        return float(self._sample(column).str.lower().str.fullmatch(times.DATE).mean())

    def is_empty(self, column: str) -> bool:
        typed = self._is_typed_number(column)
        return not (self.sheet.cells[column].notna().any() if typed else len(self._present(column)))

    def numbers(self, column: str, advice: str = "") -> Numbers:
        """NaN for a gap."""
        if self._is_typed_number(column):
            values = self.sheet.cells[column].astype("float64")
        elif self._present(column).str.fullmatch(notation.PLAIN).all() and self._point_is_safe(
            column
        ):
            values = floats(self._present(column))
        elif self._is_times(column):
            values = times.seconds(self._present(column))
            self.forms[column] = "time"
        else:
            values = self._formatted(column, advice)
        if self.missing:  # As numbers, so that -1 is -1.0 too.
            values = values.mask(
                values.isin(pd.to_numeric(pd.Series(self.missing), errors="coerce"))
            )
        if (huge := values.abs() > 1e150).any():  # Its square would not be finite.
            self.refuse(column, huge, "is too large to compute with")
        return self._with_gaps(values)

    def numbers_among_text(self, column: str) -> Numbers:
        """The numbers of a column that may hold labels too, such as Total. NaN for other cells."""
        scratch = self.of(self.sheet)  # Whatever it learns of the column may be due to such rows.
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
            is_number = bare(text).str.fullmatch(notation.ANY_FORM)
            cells = text[is_number].reindex(self.sheet.cells.index).to_frame(column)
            return self.of(replace(self.sheet, cells=cells)).numbers(column)

    def days(self, column: str) -> Numbers:
        """Since 1970, and NaN for a gap."""
        moments = self.sheet.cells[column]
        if is_datetime64_any_dtype(moments):
            moments = pd.to_datetime(moments, utc=True).dt.as_unit("us")
        else:
            text = self._present(column)
            year_last = text.str.lower().str.fullmatch(times.YEAR_LAST)
            day_first = bool(year_last.any()) and self._day_first(column, text[year_last])
            parts = (
                times.moments(text[~year_last], False),
                times.moments(text[year_last], day_first),
            )
            moments = pd.concat(parts).sort_index()
            if moments.isna().any():
                self.refuse(column, moments.isna(), "is not a date", _DATE_ADVICE)
            short_year = ~text.str.contains(r"\d{4}")
            if (far := short_year & (moments.dt.year > _LATEST_SHORT_YEAR)).any():
                self.refuse(column, far, "could lie in either century", "Write the year in full.")
        return self._with_gaps((moments - _EPOCH).dt.total_seconds() / 86_400)

    def gap_marks(self, column: str) -> set[str]:
        """The ways in which this column writes what may be a gap."""
        text = self._stripped(column)
        return set(text[self._is_gap(text)].unique())

    def labels(self, column: str, names: Collection[str] = ()) -> "pd.Series[str]":
        """Empty for a gap that is not among `names`.

        1.0 is 1 and TRUE is true, since programs differ in writing them.
        """
        kept = set(names) & set(notation.NAMES) - set(self.missing)
        codes, distinct = pd.factorize(self._stripped(column))  # Each spelling is read once.
        text = pd.Series(distinct, dtype="str")
        text = text.mask(self._is_gap(text) & ~text.isin(kept), "")
        if not text.str.fullmatch("[!-~]*").all():
            text = text.str.normalize("NFC").str.replace(notation.SPACES, " ", regex=True)
        text = text.str.replace(r"^(-?\d+)[.,]0{1,2}$", r"\1", regex=True)
        text = text.mask(text.str.lower().isin(("true", "false")), text.str.lower())
        return text.take(codes).set_axis(self.sheet.cells.index)

    def quoted(self, column: str, chosen: NDArray[np.bool_]) -> list[str]:
        """Each different value of the chosen rows, and where it stands."""
        values = self.sheet.cells[column][chosen].astype("str")
        return [
            f"{value} in row{'s' * (len(rows) > 1)} {named(list(map(str, rows)), 5)}"
            for value, rows in values.groupby(values, sort=False).groups.items()
        ]

    def refuse(
        self, column: str, wrong: "pd.Series[bool]", fault: str, advice: str = ""
    ) -> NoReturn:
        row = wrong.idxmax()
        value = str(self.sheet.cells.at[row, column])[:60]
        message = f"Row {row} of {self.sheet.origin}: '{value}' in the column '{column}' {fault}."
        raise InputError(f"{message} {advice}".strip())

    def _is_typed_number(self, column: str) -> bool:
        values = self.sheet.cells[column]
        if values.dtype == object:
            return infer_dtype(values[:_SAMPLE]) == "decimal" == infer_dtype(values)
        return is_numeric_dtype(values) and not is_bool_dtype(values)

    def _has_digits(self, column: str) -> bool:
        return bool(self._sample(column).str.contains(r"\d").any())

    def _is_times(self, column: str) -> bool:
        """Whether all cells are times of day or durations, which are read in seconds."""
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
        """A few times that repeat, such as the starts of shifts, are better read as a category."""
        text = self._sample(column)
        return text.nunique() > min(MOST_SLOTS, len(text) / 2) and self._is_times(column)

    def _is_gap(self, text: "pd.Series[str]", further: Collection[str] = ()) -> "pd.Series[bool]":
        return text.str.lower().isin((*notation.GAPS, *further, *map(str.lower, self.missing)))

    def _present(self, column: str) -> "pd.Series[str]":
        """The cells that are no gap, without the spaces around them."""
        if column not in self._texts:
            text = self._stripped(column)
            is_gap = self._is_gap(text, notation.GAPS_AMONG_NUMBERS)
            self._texts = {column: text[~is_gap]}  # One, to bound the memory.
        return self._texts[column]

    def _stripped(self, column: str) -> "pd.Series[str]":
        return self.sheet.cells[column].astype("str").fillna("").str.strip()

    def _unitless(self, column: str, text: "pd.Series[str]") -> "pd.Series[str]":
        """A cell with another unit keeps it, and so is no number."""
        if not (unit := self.units.get(column)):
            return text
        parts = measures(text)
        return parts.number.where(unit_key(parts.unit) == unit_key(pd.Series([unit]))[0], text)

    def _sample(self, column: str) -> "pd.Series[str]":
        text = self._present(column)
        return text.iloc[:: max(1, len(text) // _SAMPLE)]

    def _with_gaps(self, values: "pd.Series[Any]") -> Numbers:
        return values.reindex(self.sheet.cells.index).to_numpy(np.float64)

    def _point_is_safe(self, column: str) -> bool:
        """1.234 may be a thousand, unless some cell of the column cannot be read that way."""
        may_be_comma = self._sample(column).str.fullmatch(notation.FORMS["comma"]).all()
        safe = self._decimal != "comma" and not may_be_comma
        if safe:
            self.forms[column] = "point"
        return safe

    def _formatted(self, column: str, advice: str) -> "pd.Series[float]":
        self._check_currency(column)
        text = bare(self._unitless(column, self._present(column)))
        fits = {mark: text.str.fullmatch(form) for mark, form in notation.FORMS.items()}
        marks = [mark for mark in fits if self._decimal in ("auto", mark)]
        mark = max(marks, key=lambda mark: fits[mark].sum())
        if not fits[mark].all():
            either = (fits["point"] | fits["comma"])[~fits[mark]].iloc[0]
            fault = f"does not have a decimal {mark} like the others" if either else "is no number"
            fault += f" in {self.units[column]}" if column in self.units and not either else ""
            self.refuse(column, ~fits[mark], fault, "" if either else advice)
        marked = text.str.contains("[.,]")
        if len(marks) > 1 and all(fit.all() for fit in fits.values()) and marked.any():
            mark = self._settled_mark(column, text, marked)
        if marked.any():
            self.forms[column] = mark
        text = text.str.replace(f"[{',' if mark == 'point' else '.'} ']", "", regex=True)
        values = floats(text.str.replace(",", ".").str.removesuffix("%"))
        percent = text.str.endswith("%")
        if percent.any() and (doubtful := ~percent & (values.abs() > 1)).any():
            self.refuse(column, doubtful, "has no % sign, unlike other rows")
        return values.mask(percent, values / 100)

    def _check_currency(self, column: str) -> None:
        text = self._present(column)
        rows = {sign: text.str.contains(sign, regex=False) for sign in notation.SIGNS}
        used = {sign: has for sign, has in rows.items() if has.any()}
        if len(used) > 1:
            self.refuse(column, min(used.values(), key=sum), "has another currency than other rows")
        for sign, has in used.items():
            if (known := self.signs.setdefault(column, sign)) != sign:
                self.refuse(column, has, f"is not in {known}, as the study's rows are")

    def _settled_mark(self, column: str, text: "pd.Series[str]", marked: "pd.Series[bool]") -> Mark:
        known, delimiter = self.forms.get(column), self.sheet.delimiter
        # Only where semicolons part the cells is a point likely to part thousands.
        doubtful = delimiter == ";" or text.str.contains(",").any()
        mark: Mark | None = None if doubtful else "point"
        if len(self._marks_shown) == 1:
            (mark,) = self._marks_shown
        elif known and (doubtful or delimiter == "\t"):
            mark = "comma" if known == "comma" else "point"
        # A spreadsheet's own numbers come with a point, whatever the study's file had.
        may_be_typed = not delimiter and not text[marked].str.contains(",|0$").any()
        if mark is None or (known not in (None, mark) and not may_be_typed):
            fault = "is ambiguous: its mark may part thousands or decimals"
            self.refuse(column, marked, fault, "Say which with decimal=point or decimal=comma.")
        return mark

    @cached_property
    def _marks_shown(self) -> set[Mark]:
        """Those that some column can only be read with."""
        columns = [name for name in self.sheet.cells.columns if not self._is_typed_number(name)]
        texts = (self._unitless(column, self._sample(column)) for column in columns)
        possible = (possible_marks(bare(text)) for text in texts)
        return {marks[0] for marks in possible if len(marks) == 1}

    def _day_first(self, column: str, text: "pd.Series[str]") -> bool:
        parts = text.str.extract(r"(\d+)\D+(\d+)").astype(int)
        fits = {"day-first": parts[1] <= 12, "month-first": parts[0] <= 12}
        orders = [order for order in fits if self._dates in ("auto", order)]
        order = max(orders, key=lambda order: fits[order].sum())
        if not fits[order].all():
            self.refuse(column, ~fits[order], f"is not {order} like the other dates")
        unclear = parts[0] != parts[1]
        if len(orders) > 1 and all(fit.all() for fit in fits.values()) and unclear.any():
            if column not in self.forms:
                advice = "Say which with dates=day-first or dates=month-first."
                self.refuse(column, unclear, "is ambiguous: day or month may come first", advice)
            order = self.forms[column]
        self.forms[column] = order
        return order == "day-first"


def seldom_repeat(distinct: int, rows: int) -> bool:
    """Whether so many different values are too many for a category."""
    return distinct > max(rows / 2, 50)
