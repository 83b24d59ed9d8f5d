"""Means with their standard errors, and how numbers are written."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import pandas as pd

MISSING = "–"  # noqa: RUF001 - an en dash, on purpose


class Estimate(NamedTuple):
    mean: float
    error: float
    """The standard error over seeds; NaN for a single seed."""

    @classmethod
    def of(cls, values: "pd.Series[float]") -> Self:
        present = values.dropna()
        return cls(float(present.mean()), float(present.std()) / math.sqrt(len(present) or 1))

    def __str__(self) -> str:
        """The error to two significant digits, and the mean to the same place."""
        if not (math.isfinite(self.mean) and 1e-9 * abs(self.mean) < self.error < math.inf):
            return significant(self.mean, 3)
        if abs(self.mean) >= 1e6:
            return f"{self.mean:.2e} ± {self.error:.1e}"
        places = min(8, _places(self.error, 2))
        return f"{self.mean:z.{places}f} ± {self.error:.{places}f}"


def significant(value: float, digits: int) -> str:
    if math.isnan(value):
        return MISSING
    if value == 0 or math.isinf(value):
        return f"{value:g}"
    if not 1e-5 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}"
    return f"{value:,.{_places(value, digits)}f}"


def amount(value: float, metric: str, digits: int = 2) -> str:
    """Return the size of a difference in a metric, with its unit if it has a name."""
    return significant(value, digits) + (" nats" if metric == "nll" else "")


def listed(names: Sequence[str]) -> str:
    """Return the names as they stand in a sentence: `a, b and c`."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def _places(value: float, digits: int) -> int:
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])  # After rounding: 0.0996 is 0.10.
    return max(0, digits - 1 - exponent)
