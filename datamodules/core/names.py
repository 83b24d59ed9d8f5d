"""Sorting, comparing and listing the names of columns and classes, and counts in words."""

import re
from collections.abc import Sequence


def natural_order(label: str) -> list[str | int]:
    """Return a sort key under which `item 2` comes before `item 10`."""
    parts = re.split(r"(\d{1,18})", label)  # Text and digits alternate, starting with text.
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def words(name: str) -> str:
    """Return a name as lowercase words, so that `patientID` and `Patient_id` are `patient id`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as `1 seed` or `5 seeds`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def named(names: Sequence[str], most: int = 8) -> str:
    """Return a list for a message, such as `a, b and 3 more`, that shows at most `most` names."""
    shown = ", ".join(names[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most:,} more"
    return shown
