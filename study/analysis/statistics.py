"""The Bayesian correlated t-test of Benavoli, Corani, Demšar and Zaffalon (2017)."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

CERTAINTY = 0.95
MOST_SEEDS = 1000

Verdict = Literal["better", "equivalent", "worse", "undecided"]


@dataclass(frozen=True)
class Comparison:
    """The posterior of the mean difference between two methods, paired by seed."""

    mean: float
    deviation: float
    seeds: int
    correlation: float
    """Between seeds: the test share where splits are resampled, and 0 for a fixed split."""
    rope: float
    """Differences smaller than this do not matter."""
    lower_is_better: bool = True

    @classmethod
    def of(
        cls, differences: ArrayLike, correlation: float, rope: float, lower_is_better: bool = True
    ) -> Self:
        values = np.asarray(differences, dtype=float)
        deviation = float(values.std(ddof=1)) if len(values) > 1 else math.nan
        return cls(float(values.mean()), deviation, len(values), correlation, rope, lower_is_better)

    @property
    def scale(self) -> float:
        """Resampled training sets overlap, so it does not shrink to 0 with more seeds."""
        overlap = self.correlation / (1 - self.correlation)
        return self.deviation * math.sqrt(1 / self.seeds + overlap)

    @property
    def interval(self) -> tuple[float, float]:
        margin = float(stdtrit(self.seeds - 1, (1 + CERTAINTY) / 2)) * self.scale
        return self.mean - margin, self.mean + margin

    @property
    def tells_apart(self) -> bool:
        low, high = self.interval
        return low > 0 or high < 0

    @property
    def chances(self) -> dict[Verdict, float]:
        """NaN for a single seed."""
        if self.scale == 0:
            below, above = float(self.mean < -self.rope), float(self.mean > self.rope)
        else:
            below = float(stdtr(self.seeds - 1, (-self.rope - self.mean) / self.scale))
            above = float(stdtr(self.seeds - 1, (self.mean - self.rope) / self.scale))
        better, worse = (below, above) if self.lower_is_better else (above, below)
        return {"better": better, "equivalent": abs(1 - below - above), "worse": worse}

    @property
    def verdict(self) -> Verdict:
        return next((name for name, p in self.chances.items() if p >= CERTAINTY), "undecided")

    @property
    def no_worse(self) -> bool:
        """Better or equivalent, though it may be unclear which."""
        return self.chances["worse"] <= 1 - CERTAINTY

    def seeds_to_decide(self) -> int | None:
        """How many seeds would settle whether it is worse, if the mean and spread stayed."""
        for seeds in range(self.seeds + 1, MOST_SEEDS + 1):
            larger = replace(self, seeds=seeds)
            if larger.no_worse or larger.verdict == "worse":
                return seeds
        return None
