"""How people write missing values, numbers and units in a cell."""

from typing import Literal

import pandas as pd

Mark = Literal["point", "comma"]

GAPS = (
    *("", "na", "n/a", "nan", "null", "<na>", "nat", "?", "-", "--", "."),
    *("\N{EM DASH}", "\N{EN DASH}", "#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#null!"),
)
"""In any letter case."""
GAPS_AMONG_NUMBERS = ("#name?", r"\n", "0000-00-00", "0000-00-00 00:00:00")
"""Further ones among numbers and dates. MySQL writes \\N, and a day zero."""
NAMES = ("NA", "Na", "na", "Nan", "Nat", "NAT", "Null", "-")
"""Gaps that may be labels as well: North America, sodium, a sign."""

PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_FORM = r"[+-]?((THOUSANDS|\d+)([MARK]\d*)?|[MARK]\d+)([eE][+-]?\d+)?%?"
_GROUPERS: dict[Mark, tuple[str, str]] = {"point": (".", ", '"), "comma": (",", ". '")}
FORMS = {
    name: _FORM.replace("MARK", mark).replace(
        "THOUSANDS", "|".join(rf"[1-9]\d{{0,2}}([{sep}]\d{{3}})+" for sep in groupers)
    )
    for name, (mark, groupers) in _GROUPERS.items()
}
ANY_FORM = "|".join(f"({form})" for form in FORMS.values())
CODE = r"0\d+"

SPACES = "[\\s\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]+"
SIGNS = "$€£¥₹"

_FULL_WIDTH_DIGIT = "[\N{FULLWIDTH DIGIT ZERO}-\N{FULLWIDTH DIGIT NINE}]"
_CURRENCY = r"[A-Z]{1,2}\$|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|RUB|Rs\.?|kr\.?"
_UNIT = r"[^\d\s.,:;+<>=()%'-][^\d,:;+<>=()]{0,11}[23]?"
_MEASURE = rf"^(?:(?P<before>{_CURRENCY}) ?)?(?P<number>[^A-Z].*?)(?: ?(?P<after>{_UNIT}))?$"


def bare(text: "pd.Series[str]") -> "pd.Series[str]":
    """Without currency signs and typographic forms. An accountant's (5) is -5."""
    if text.str.contains(_FULL_WIDTH_DIGIT).any():
        text = text.str.normalize("NFKC")
    for pattern, plain in (
        ("[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]", " "),
        ("\N{RIGHT SINGLE QUOTATION MARK}", "'"),
        ("^[\N{MINUS SIGN}\N{EN DASH}]", "-"),
        (f" ?[{SIGNS}] ?", ""),
        (r"^\((.*)\)$", r"-\1"),
        (" %$", "%"),
    ):
        text = text.str.replace(pattern, plain, regex=True)
    return text


def measures(text: "pd.Series[str]") -> pd.DataFrame:
    """Each cell's `number` and `unit`. A cell that is no number with a unit stays whole."""
    parts = text.str.replace(SPACES, " ", regex=True).str.extract(_MEASURE).fillna("")
    unit = parts.before + parts.after
    splits = bare(parts.number).str.fullmatch(ANY_FORM) & ~bare(text).str.fullmatch(ANY_FORM)
    return pd.DataFrame(
        {"number": parts.number.where(splits, text), "unit": unit.where(splits, "")}
    )


def unit_key(units: "pd.Series[str]") -> "pd.Series[str]":
    """Equal for kg and KG, m² and m2, year and years."""
    plain = units.str.normalize("NFKC").str.replace("[ .]", "", regex=True)
    plain = plain.str.replace(r"^M(W|Wh|Pa|Hz|V|J)$", r"mega\1", regex=True)  # Not milli.
    plain = plain.mask(plain.str.len() > 1, plain.str.lower())
    return plain.str.replace(r"^(.{2,})s$", r"\1", regex=True)


def floats(text: "pd.Series[str]") -> "pd.Series[float]":
    """Arrow rounds correctly, so that a CSV file gives the bits of the same table as Parquet."""
    return text.str.removeprefix("+").astype("float64[pyarrow]").astype("float64")


def possible_marks(text: "pd.Series[str]") -> list[Mark]:
    return [mark for mark, form in FORMS.items() if text.str.fullmatch(form).all()]
