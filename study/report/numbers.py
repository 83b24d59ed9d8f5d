"""Means with their standard errors, and how numbers are written."""

import math
from collections.abc import Collection, Sequence
from statistics import median
from typing import NamedTuple, Self

import pandas as pd

from study.metrics import METRICS
from study.store.diagnostics import COLLAPSED_BELOW

MISSING = "–"  # noqa: RUF001 - an en dash, on purpose
_MOST_PLACES = 6
_LEAST_SIZE = 0.01  # A share or an NLL is written to four decimals at most.


class Estimate(NamedTuple):
    """A mean over seeds."""

    mean: float
    error: float
    """The standard error over seeds; NaN for a single seed."""

    @classmethod
    def of(cls, values: "pd.Series[float]") -> Self:
        present = values.dropna()
        return cls(float(present.mean()), float(present.std()) / math.sqrt(len(present) or 1))

    def __str__(self) -> str:
        """Write the error to two significant digits, unless the mean then has more than five."""
        if not (math.isfinite(self.mean) and 1e-9 * abs(self.mean) < self.error < math.inf):
            return significant(self.mean, 3)
        size = max(abs(self.mean), self.error)
        return self.written(min(_places(self.error, 2), _places(size, 5)))

    def written(self, places: int) -> str:
        """Return the mean and any error to so many decimals, or with exponents if that is long."""
        if not math.isfinite(self.mean):
            return significant(self.mean, 3)
        mean, error = f"{self.mean:z.{places}f}", f"{self.error:.{places}f}"
        if abs(self.mean) >= 1e6 or (places > _MOST_PLACES and 0 < abs(self.mean) < 1e-5):
            mean, error = f"{self.mean:.2e}", f"{self.error:.1e}"
        return f"{mean} ± {error}" if math.isfinite(self.error) else mean


def score_texts(estimates: Sequence[Estimate], metric: str) -> list[str]:
    """Write scores that a reader will compare, all to the same number of decimals.

    That is two significant digits of the typical error, but no more than three of a typical score
    under 1, or four of a larger one.
    """
    sizes = [abs(each.mean) for each in estimates if math.isfinite(each.mean)] or [0.0]
    if METRICS[metric].better is None:
        size = max(sizes)  # An epistemic variance is next to 0 in every method without dropout.
    elif METRICS[metric].relative:
        size = median(sizes)
    else:
        size = max(median(sizes), _LEAST_SIZE)
    places = _places(size, 4 if size >= 1 else 3)
    if errors := [each.error for each in estimates if 0 < each.error < math.inf]:
        places = min(places, _places(median(errors), 2))
    return [each.written(places) for each in estimates]


def significant(value: float, digits: int) -> str:
    """Return a number to so many significant digits, without rounding its whole part."""
    if math.isnan(value):
        return MISSING
    if value == 0 or math.isinf(value):
        return f"{value:g}"
    if not 1e-5 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}"
    return f"{value:,.{_places(value, digits)}f}"


def zero_if_negligible(difference: float, tie: float) -> float:
    """Return 0 for a difference under a hundredth of a tie, whose digits would mean nothing."""
    return 0.0 if abs(difference) < tie / 100 else difference


def rate(p: float) -> str:
    """Return a dropout rate to two digits, or 0 where it is too small to drop anything."""
    return "0" if p < COLLAPSED_BELOW else significant(p, 2)


def rate_range(rates: Collection[float]) -> str:
    """Return the lowest and the highest rate, as one number if they read the same."""
    lowest, highest = rate(min(rates, default=0)), rate(max(rates, default=0))
    return lowest if lowest == highest else f"{lowest} to {highest}"


def amount(value: float, metric: str, digits: int = 2) -> str:
    """Return the size of a difference in a metric, with its unit if it has a name."""
    return significant(value, digits) + (" nats" if metric == "nll" else "")


def listed(names: Sequence[str]) -> str:
    """Return the names as they stand in a sentence: `a, b and c`."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def _places(value: float, digits: int) -> int:
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])  # After rounding: 0.0996 is 0.10.
    return max(0, digits - 1 - exponent)
