"""Sorting, comparing and listing the names of columns and classes."""

import re
from collections.abc import Sequence


def natural_order(label: str) -> list[str | int]:
    """A sort key under which 2 comes before 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,18})", label))]


def words(name: str) -> str:
    """Return a name as lowercase words, so that `patientID` and `Patient_id` are `patient id`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def named(names: Sequence[str], most: int = 8) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + f" and {more:,} more" * (more > 0)
