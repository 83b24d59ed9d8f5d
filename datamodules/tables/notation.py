"""Patterns for the ways in which people write missing values, numbers and units in a cell."""

from typing import Literal

import pandas as pd

Mark = Literal["point", "comma"]
"""A decimal mark."""

MISSING_MARKERS = (
    *("", "na", "n/a", "nan", "null", "<na>", "nat", "?", "-", "--", "."),
    *("\N{EM DASH}", "\N{EN DASH}", "#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#null!"),
)
"""The texts that stand for a missing value, in any letter case."""
MISSING_AMONG_NUMBERS = ("#name?", r"\n", "0000-00-00", "0000-00-00 00:00:00")
"""Further markers in columns of numbers and dates. MySQL writes \\N, and a date of zeros."""
AMBIGUOUS_MARKERS = ("NA", "Na", "na", "Nan", "Nat", "NAT", "Null", "-")
"""The markers that may also be real labels, such as North America, sodium or a minus sign."""

PLAIN_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_NUMBER_TEMPLATE = r"[+-]?((THOUSANDS|\d+)([MARK]\d*)?|[MARK]\d+)([eE][+-]?\d+)?%?"


def _number_form(decimal_mark: str, thousands_separators: str) -> str:
    grouped = "|".join(rf"[1-9]\d{{0,2}}([{each}]\d{{3}})+" for each in thousands_separators)
    return _NUMBER_TEMPLATE.replace("MARK", decimal_mark).replace("THOUSANDS", grouped)


NUMBER_FORMS: dict[Mark, str] = {
    "point": _number_form(".", ", '"),
    "comma": _number_form(",", ". '"),
}
"""The pattern of a number such as 1,234.5 or 1.234,5, by its decimal mark."""
ANY_NUMBER = "|".join(f"({form})" for form in NUMBER_FORMS.values())
CODE = r"0\d+"
"""Digits with a leading zero, as in a postcode."""

SPACES = "[\\s\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]+"
CURRENCY_SIGNS = "$€£¥₹"

_FULL_WIDTH_DIGIT = "[\N{FULLWIDTH DIGIT ZERO}-\N{FULLWIDTH DIGIT NINE}]"
_CURRENCY = r"[A-Z]{1,2}\$|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|RUB|Rs\.?|kr\.?"
_UNIT = r"[^\d\s.,:;+<>=()%'-][^\d,:;+<>=()]{0,11}[23]?"
_MEASURE = rf"^(?:(?P<before>{_CURRENCY}) ?)?(?P<number>[^A-Z].*?)(?: ?(?P<after>{_UNIT}))?$"
"""A number with a currency code before it or a unit after it, such as `EUR 5` or `70 m²`."""


def undecorated(text: "pd.Series[str]") -> "pd.Series[str]":
    """Return the cells without currency signs and typographic forms. An accountant's (5) is -5."""
    if text.str.contains(_FULL_WIDTH_DIGIT).any():
        text = text.str.normalize("NFKC")
    for pattern, plain in (
        ("[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]", " "),
        ("\N{RIGHT SINGLE QUOTATION MARK}", "'"),
        ("^[\N{MINUS SIGN}\N{EN DASH}]", "-"),
        (f" ?[{CURRENCY_SIGNS}] ?", ""),
        (r"^\((.*)\)$", r"-\1"),
        (" %$", "%"),
    ):
        text = text.str.replace(pattern, plain, regex=True)
    return text


def split_units(text: "pd.Series[str]") -> pd.DataFrame:
    """Return each cell's `number` and `unit`. Any other cell stays whole, with an empty unit."""
    parts = text.str.replace(SPACES, " ", regex=True).str.extract(_MEASURE).fillna("")
    unit = parts.before + parts.after
    splits = undecorated(parts.number).str.fullmatch(ANY_NUMBER) & ~undecorated(text).str.fullmatch(
        ANY_NUMBER
    )
    return pd.DataFrame(
        {"number": parts.number.where(splits, text), "unit": unit.where(splits, "")}
    )


def unit_key(units: "pd.Series[str]") -> "pd.Series[str]":
    """Return keys that are equal for spellings of one unit: kg and KG, m² and m2, day and days."""
    plain = units.str.normalize("NFKC").str.replace("[ .]", "", regex=True)
    plain = plain.str.replace(r"^M(W|Wh|Pa|Hz|V|J)$", r"mega\1", regex=True)  # Not milli.
    plain = plain.mask(plain.str.len() > 1, plain.str.lower())
    return plain.str.replace(r"^(.{2,})s$", r"\1", regex=True)


def floats(text: "pd.Series[str]") -> "pd.Series[float]":
    """Parse plain numbers with Arrow, whose correct rounding gives a CSV file Parquet's bits."""
    return text.str.removeprefix("+").astype("float64[pyarrow]").astype("float64")


def possible_marks(text: "pd.Series[str]") -> list[Mark]:
    """Return the decimal marks with which all of these cells can be read as numbers."""
    return [mark for mark, form in NUMBER_FORMS.items() if text.str.fullmatch(form).all()]
