"""Recognises and parses dates, timestamps, times of day and durations."""

import warnings
from typing import Any

import pandas as pd

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_DAY = r"\d{1,2}(st|nd|rd|th|\.)?"
_YEAR = r"(\d\d|\d{4})"
_TIME = r"(( at |[ t,:_-]+)\d{1,2}(:\d\d.*| ?[ap]m.*))?"
_ZONE = r"( ?(z|utc|[+-]\d\d(:?\d\d)?))?"

# The patterns are for text in lower case.
YEAR_LAST = rf"\d{{1,2}}[-/.] ?\d{{1,2}}[-/.] ?{_YEAR}{_TIME}"
"""A date in which the day or the month may come first."""
DATE = "|".join(
    [
        rf"\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}({_TIME}|(t\d\d)?{_ZONE})",
        r"\d{4}-\d\d",
        rf"\d{{8}}t\d{{4}}(\d\d(\.\d+)?)?{_ZONE}",  # ISO 8601 without separators.
        r"\d{4}:\d\d:\d\d \d\d:\d\d.*",  # EXIF.
        YEAR_LAST,
        rf"{_WEEKDAY}({_DAY}[-/ ]?{_MONTH}|{_MONTH}[- ]+{_DAY},?[- ]),?[-/ ]?{_YEAR}{_TIME}",
        rf"\d{{4}}[-/ ]{_MONTH}[-/ ]\d{{1,2}}{_TIME}",
        rf"{_WEEKDAY}{_MONTH} +\d{{1,2}} \d\d:\d\d:\d\d( \S+)? \d{{4}}",  # Unix's date.
    ]
)
"""A date in any of the supported notations, which a time may follow."""
DURATION = (
    r"^(?:(?P<days>-?\d+) days?,? \+?)?(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?(?: ?(?P<half>[ap])m)?$|^(?P<whole_days>-?\d+) days?$"
)
"""A time of day, or a duration as spreadsheets, Python and pandas write it."""

# Only abbreviations with one common meaning. IST, for one, is India's, Ireland's and Israel's.
_ZONE_OFFSETS = {
    **{"WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
_REWRITES = (
    (r" ?(\[.*\]|\(.*\))$", ""),  # A zone's name, after its offset.
    (r"(GMT|UTC) ?([+-]\d)", r"\2"),  # The parser would take GMT+1 for an hour behind GMT.
    (r"^(\d{4}):(\d\d):(\d\d) ", r"\1-\2-\3 "),  # EXIF.
    # A colon or the like between date and time, as in a web server's log.
    (r"^(\d{1,2}[/ -]?[A-Za-z]{3}[/ -]?\d{2,4}|\d{4}-\d\d-\d\d)[:_-](\d\d:\d\d)", r"\1 \2"),
    (r"(:\d\d),(\d+)", r"\1.\2"),  # A decimal comma in the seconds.
    (r"^(\d{1,2}\.) (\d{1,2}\.) ", r"\1\2"),  # Spaces within 30. 3. 2024.
)
"""Patterns and their replacements, which turn other notations into ones that pandas parses."""


def moments(text: "pd.Series[str]", day_first: bool) -> "pd.Series[Any]":
    """Return each cell as a timestamp in UTC, or NaT. A cell without a time zone is in UTC."""
    codes, distinct = pd.factorize(text)
    plain = pd.Series(distinct, dtype="str")
    for pattern, replacement in _REWRITES:
        plain = plain.str.replace(pattern, replacement, regex=True)
    if plain.str.contains(r" [A-Z]{2,3}[TK]\b").any():
        for zone, hours in _ZONE_OFFSETS.items():
            plain = plain.str.replace(rf" {zone}\b", f" {hours:+03}00", regex=True)
    with warnings.catch_warnings(action="ignore"):
        found = _parsed(plain, day_first, None)
        if found.isna().any():  # Cell by cell is far slower, so it comes second.
            found = _parsed(plain, day_first, "mixed")
    return found.take(codes).set_axis(text.index)


def _parsed(text: "pd.Series[str]", day_first: bool, form: str | None) -> "pd.Series[Any]":
    found = pd.to_datetime(text, dayfirst=day_first, utc=True, errors="coerce", format=form)
    return found.dt.as_unit("us")


def seconds(text: "pd.Series[str]") -> "pd.Series[float]":
    """Return cells that match `DURATION` as seconds. A time of day counts from midnight."""
    codes, distinct = pd.factorize(text.str.lower())
    parts = pd.Series(distinct, dtype="str").str.extract(DURATION)
    half = parts.pop("half")
    amounts = parts.astype("float64").fillna(0)
    hours = amounts.hours.mask(half.notna(), amounts.hours % 12 + 12 * (half == "p"))
    hours += 24 * (amounts.days + amounts.whole_days)
    found: pd.Series[float] = 3600 * hours + 60 * amounts.minutes + amounts.seconds
    return found.take(codes).set_axis(text.index)
