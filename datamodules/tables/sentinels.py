"""Finds sentinel values: numbers such as -999, and dates such as 9999-12-31, that mean "missing".

Size alone never makes a sentinel, since the largest values of a column are often those that matter
most. A sentinel is one of the values that people use for the purpose, and is also out of place.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from datamodules.core.columns import Numbers
from datamodules.tables.tails import far_from

_NINES = [
    float("9" * digits + decimals)
    for digits in range(2, 16)
    for decimals in ("", ".9", ".99", ".999", ".9999")
]
_INTEGER_LIMITS = [2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1, 2.0**63, 2.0**64]
_FILL_VALUES = [999.25, 1e20]  # Of well logs, and of climate models.
_HUGE = 1e30  # From here on lie netCDF's fill value and the largest float32.
_SURVEY_CODES = [
    float(code)
    for digits in range(1, 7)
    for code in ("9" * digits + "8", "9" * digits + "7", "8" * digits + "8", "7" * digits + "7")
]
"""Surveys mark "refused" and "does not know" with such values, beside 99 or 999."""
_YEAR_2200 = 84_006  # In days since 1970.
_SMALLEST_MARKER = 9  # In magnitude: it is -9.
_BEYOND_ANY_PRICE = 100
"""Among prices, only a candidate this many times the highest one is a sentinel."""


def sentinel_numbers(values: Numbers, reference: Numbers) -> tuple[float, ...]:
    """Return the sentinels among `values`. The values in `reference` show what is ordinary."""
    large = values[
        np.abs(values) >= _SMALLEST_MARKER
    ]  # This saves time, as most columns have none.
    if not _is_marker(large).any():
        return ()
    ordinary = reference[
        ~(np.isnan(reference) | _is_marker(reference) | _is_survey_code(reference))
    ]
    if len(ordinary) == 0 or np.ptp(ordinary) == 0:
        return ()
    candidates = np.unique(large[_is_marker(large) | _is_survey_code(large)])
    out_of_place = far_from(candidates, (ordinary.min(), ordinary.max()))
    # Negative markers are so usual that they need not lie far from the other values.
    out_of_place |= (candidates <= -999) & (candidates < ordinary.min())
    if ordinary.min() >= 0:
        out_of_place |= candidates <= -99
    if out_of_place.any() and _mostly_end_in_nine(ordinary):
        out_of_place &= (candidates < 0) | (candidates > _BEYOND_ANY_PRICE * ordinary.max())
    found = candidates[out_of_place]
    # A survey code such as 98 counts only beside a marker such as 99.
    return tuple(found.tolist()) if _is_marker(found).any() else ()


def sentinel_days(days: Numbers, reference: Numbers) -> tuple[float, ...]:
    """Return the sentinels among dates, which are given as days since 1970.

    Dates that mean "never" or "unknown" lie at the turn of a year or centuries away. The dates in
    `reference` show what is ordinary.
    """
    ordinary = reference[~(np.isnan(reference) | _is_marker_day(reference))]
    if len(ordinary) == 0 or np.ptp(ordinary) == 0:  # All dates may be the starts of years.
        ordinary = reference[np.abs(reference) < _YEAR_2200]
    if len(ordinary) == 0 or np.ptp(ordinary) == 0:
        return ()
    candidates = np.unique(days[_is_marker_day(days)])
    out_of_place = far_from(candidates, (ordinary.min(), ordinary.max()), reach=1)
    return tuple(candidates[out_of_place].tolist())


def _is_marker(values: Numbers) -> NDArray[np.bool_]:
    sizes = np.abs(values)
    listed = pd.Index(sizes).isin([*_NINES, *_INTEGER_LIMITS, *_FILL_VALUES])
    return np.asarray(listed | (sizes >= _HUGE) | (values == -9))


def _is_survey_code(values: Numbers) -> NDArray[np.bool_]:
    return pd.Index(np.abs(values)).isin(_SURVEY_CODES)


def _is_marker_day(days: Numbers) -> NDArray[np.bool_]:
    dates = pd.DatetimeIndex(np.floor(days).astype("datetime64[D]"))
    # Excel's day zero is 1899-12-30.
    at_turn_of_year = (dates.day_of_year == 1) | ((dates.month == 12) & (dates.day >= 30))
    return np.asarray(at_turn_of_year | (np.abs(days) >= _YEAR_2200))


def _mostly_end_in_nine(values: Numbers) -> bool:
    """Return whether these look like prices such as 19.99 and 249, among which 999 is one too."""
    cents = np.round(100 * np.unique(values))
    return bool(np.mean((cents % 100 == 99) | (cents % 1000 == 900)) > 0.5)
