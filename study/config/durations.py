"""Reads and writes lengths of time as a user types them, such as `90s`, `10m` or `1h30m`."""

import math
import re

_UNIT_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "min": 60, "s": 1}
_PART = re.compile(r"(\d+(?:\.\d+)?) *(min|[dhms]) *")


def seconds_in(duration: str) -> float:
    """Return the seconds that a duration stands for.

    Raises:
        ValueError: If it is not a positive time with a unit.
    """
    text = duration.strip().lower()
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _PART.findall(text))
    if _PART.sub("", text) or not 0 < seconds < math.inf:
        raise ValueError("should be a time above 0 with its unit, such as 90s, 10m or 2h")
    return seconds


def checked_duration(value: object) -> object:
    """Return a config's value if it is a duration, and raise a ValueError if it is not."""
    seconds_in(str(value))
    return value


def as_duration(seconds: float) -> str:
    """Return a duration that is at least this long, rounded up in a unit that suits it."""
    for unit in ("h", "m"):
        if seconds > 5 * _UNIT_SECONDS[unit]:
            return f"{math.ceil(seconds / _UNIT_SECONDS[unit])}{unit}"
    return f"{math.ceil(seconds)}s"
