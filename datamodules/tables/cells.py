"""Reads a sheet's columns as numbers, dates or labels, and refuses to guess."""

import re
import warnings
from functools import cached_property
from typing import Any, Literal, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype

from datamodules.core.errors import InputError
from datamodules.tables.sheet import Sheet

Mark = Literal["point", "comma"]
Numbers = NDArray[np.float64]

_GAPS = (
    *("", "na", "n/a", "nan", "null", "<na>", "nat", "?", "-", "--", "."),
    *("\N{EM DASH}", "\N{EN DASH}", "#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#null!"),
)
_PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_FORM = r"[+-]?((THOUSANDS|\d+)([MARK]\d*)?|[MARK]\d+)([eE][+-]?\d+)?%?"
_GROUPERS: dict[Mark, tuple[str, str]] = {"point": (".", ", '"), "comma": (",", ". '")}
_FORMS = {
    name: _FORM.replace("MARK", mark).replace(
        "THOUSANDS", "|".join(rf"[1-9]\d{{0,2}}([{sep}]\d{{3}})+" for sep in groupers)
    )
    for name, (mark, groupers) in _GROUPERS.items()
}
_ANY_FORM = "|".join(f"({form})" for form in _FORMS.values())
_CLOCK = r"([ T,]+\d{1,2}:\d\d.*)?"
_YEAR_LAST = rf"\d{{1,2}}[-/.]\d{{1,2}}[-/.](\d\d|\d{{4}}){_CLOCK}"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    rf"\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}{_CLOCK}|\d{{4}}-\d\d|{_YEAR_LAST}"
    rf"|(\d{{1,2}}[- ]{_MONTH}|{_MONTH} \d{{1,2}}),?[- ](\d\d|\d{{4}}){_CLOCK}"
)
_SPACES = "[\\s\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]+"
_LATEST_SHORT_YEAR = 2035
_SAMPLE = 2_000


class Cells:
    """`decimal` and `dates` settle what the file itself leaves open."""

    def __init__(self, sheet: Sheet, decimal: str = "auto", dates: str = "auto") -> None:
        self.sheet, self._decimal, self._dates = sheet, decimal, dates
        self.forms: dict[str, str] = {}
        """By column, its decimal mark or order of dates: as found, or as known from before."""
        self._texts: dict[str, pd.Series[str]] = {}

    def share_of_numbers(self, column: str) -> float:
        if self._is_typed_number(column):
            return 1.0
        text = _bare(self._sample(column))
        return float(text.str.fullmatch(_ANY_FORM).mean())

    def is_numbers_with_words(self, column: str) -> bool:
        """Many different numbers and one or two words, such as `missing`."""
        text = _bare(self._sample(column)).drop_duplicates()
        numbers = int(text.str.fullmatch(_ANY_FORM).sum())
        return numbers > 20 and len(text) - numbers <= 2

    def share_of_dates(self, column: str) -> float:
        return float(self._sample(column).str.lower().str.fullmatch(_DATE).mean())

    def is_empty(self, column: str) -> bool:
        typed = self._is_typed_number(column)
        return not (self.sheet.cells[column].notna().any() if typed else len(self._present(column)))

    def numbers(self, column: str, advice: str = "") -> Numbers:
        """NaN for a gap."""
        if self._is_typed_number(column):
            values = self.sheet.cells[column].astype("float64")
        elif self._present(column).str.fullmatch(_PLAIN).all() and self._point_is_safe(column):
            values = _floats(self._present(column))
        else:
            values = self._formatted(column, advice)
        if (huge := values.abs() > 1e150).any():  # Its square would not be finite.
            self.refuse(column, huge, "is too large to compute with")
        return self._with_gaps(values)

    def days(self, column: str) -> Numbers:
        """Since 1970, and NaN for a gap."""
        moments = self.sheet.cells[column]
        if is_datetime64_any_dtype(moments):
            moments = pd.to_datetime(moments, utc=True)
        else:
            text = self._present(column)
            year_last = text.str.fullmatch(_YEAR_LAST)
            day_first = bool(year_last.any()) and self._day_first(column, text[year_last])
            parts = _moments(text[~year_last], False), _moments(text[year_last], day_first)
            moments = pd.concat(parts).sort_index()
            if moments.isna().any():
                self.refuse(column, moments.isna(), "is not a date")
            short_year = year_last & ~text.str.contains(r"\d{4}")
            if (far := short_year & (moments.dt.year > _LATEST_SHORT_YEAR)).any():
                self.refuse(column, far, "could lie in either century", "Write the year in full.")
        return self._with_gaps((moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds() / 86_400)

    def labels(self, column: str) -> "pd.Series[str]":
        """Empty for a gap. 1.0 is 1 and TRUE is true, since programs differ in writing them."""
        text = self._present(column).str.normalize("NFC").str.replace(_SPACES, " ", regex=True)
        text = text.str.replace(r"^(-?\d+)[.,]0{1,2}$", r"\1", regex=True)
        text = text.mask(text.str.lower().isin(("true", "false")), text.str.lower())
        return text.reindex(self.sheet.cells.index, fill_value="")

    def refuse(
        self, column: str, wrong: "pd.Series[bool]", fault: str, advice: str = ""
    ) -> NoReturn:
        row = wrong.idxmax()
        value = str(self.sheet.cells.at[row, column])[:60]
        message = f"Row {row} of {self.sheet.origin}: '{value}' in the column '{column}' {fault}."
        raise InputError(f"{message} {advice}".strip())

    def _is_typed_number(self, column: str) -> bool:
        values = self.sheet.cells[column]
        return is_numeric_dtype(values) and not is_bool_dtype(values)

    def _present(self, column: str) -> "pd.Series[str]":
        """The cells that are no gap, without the spaces around them."""
        if column not in self._texts:
            text = self.sheet.cells[column].dropna().astype("str").str.strip()
            self._texts = {column: text[~text.str.lower().isin(_GAPS)]}  # One, to bound the memory.
        return self._texts[column]

    def _sample(self, column: str) -> "pd.Series[str]":
        text = self._present(column)
        return text.iloc[:: max(1, len(text) // _SAMPLE)]

    def _with_gaps(self, values: "pd.Series[Any]") -> Numbers:
        return values.reindex(self.sheet.cells.index).to_numpy(np.float64)

    def _point_is_safe(self, column: str) -> bool:
        """1.234 may be a thousand, unless some cell of the column cannot be read that way."""
        safe = self._decimal != "comma" and "comma" not in _possible_marks(self._sample(column))
        if safe:
            self.forms[column] = "point"
        return safe

    def _formatted(self, column: str, advice: str) -> "pd.Series[float]":
        text = _bare(self._present(column))
        fits = {mark: text.str.fullmatch(form) for mark, form in _FORMS.items()}
        marks = [mark for mark in fits if self._decimal in ("auto", mark)]
        mark = max(marks, key=lambda mark: fits[mark].sum())
        if not fits[mark].all():
            either = (fits["point"] | fits["comma"])[~fits[mark]].iloc[0]
            fault = f"does not have a decimal {mark} like the others" if either else "is no number"
            self.refuse(column, ~fits[mark], fault, "" if either else advice)
        marked = text.str.contains("[.,]")
        if len(marks) > 1 and all(fit.all() for fit in fits.values()) and marked.any():
            mark = self._settled_mark(column, text, marked)
        if marked.any():
            self.forms[column] = mark
        text = text.str.replace(f"[{',' if mark == 'point' else '.'} ']", "", regex=True)
        values = _floats(text.str.replace(",", ".").str.removesuffix("%"))
        return values.mask(text.str.endswith("%"), values / 100)

    def _settled_mark(self, column: str, text: "pd.Series[str]", marked: "pd.Series[bool]") -> Mark:
        if len(self._marks_shown) == 1:
            return next(iter(self._marks_shown))
        # Only where semicolons part the cells is a point likely to part thousands.
        doubtful = self.sheet.delimiter == ";" or text.str.contains(",").any()
        if column in self.forms and (doubtful or self.sheet.delimiter == "\t"):
            return "comma" if self.forms[column] == "comma" else "point"
        if doubtful:
            fault = "is ambiguous: its mark may part thousands or decimals"
            self.refuse(column, marked, fault, "Say which with decimal=point or decimal=comma.")
        return "point"

    @cached_property
    def _marks_shown(self) -> set[Mark]:
        """Those that some column can only be read with."""
        columns = [name for name in self.sheet.cells.columns if not self._is_typed_number(name)]
        possible = (_possible_marks(_bare(self._sample(column))) for column in columns)
        return {marks[0] for marks in possible if len(marks) == 1}

    def _day_first(self, column: str, text: "pd.Series[str]") -> bool:
        parts = text.str.extract(r"(\d+)\D(\d+)").astype(int)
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


def _bare(text: "pd.Series[str]") -> "pd.Series[str]":
    """Without currency signs and typographic forms. An accountant's (5) is -5."""
    for pattern, plain in (
        ("[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]", " "),
        ("\N{RIGHT SINGLE QUOTATION MARK}", "'"),
        ("^[\N{MINUS SIGN}\N{EN DASH}]", "-"),
        (" ?[$€£¥₹] ?", ""),
        (r"^\((.*)\)$", r"-\1"),
        (" %$", "%"),
    ):
        text = text.str.replace(pattern, plain, regex=True)
    return text


def _possible_marks(text: "pd.Series[str]") -> list[Mark]:
    return [mark for mark, form in _FORMS.items() if text.str.fullmatch(form).all()]


def _floats(text: "pd.Series[str]") -> "pd.Series[float]":
    """Arrow rounds correctly, so that a CSV file gives the bits of the same table as Parquet."""
    return text.str.removeprefix("+").astype("float64[pyarrow]").astype("float64")


def _moments(text: "pd.Series[str]", day_first: bool) -> "pd.Series[Any]":
    with warnings.catch_warnings(action="ignore"):
        moments = pd.to_datetime(text, dayfirst=day_first, utc=True, errors="coerce")
        if moments.isna().any():  # Cell by cell is far slower, so it comes second.
            moments = pd.to_datetime(
                text, dayfirst=day_first, utc=True, errors="coerce", format="mixed"
            )
    return moments.dt.as_unit("us")


def natural_order(label: str) -> list[str | int]:
    """A sort key under which 2 comes before 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,18})", label))]
