"""The Bayesian correlated t-test of Benavoli, Corani, Demšar and Zaffalon (2017)."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

LEAST_SEEDS = 3
"""For a claim that a difference is too small to matter. Two seeds may agree by luck."""
_SEED_COUNTS, _LIKELY, _FUTURES = (3, 5, 10, 20, 50, 100), 0.8, 10_000
# Only undecided cases get a forecast, and they lie nearer to the edge than a flat prior expects.
_DISCOUNT = 0.95

Verdict = Literal["better", "equivalent", "worse", "undecided"]


class Forecast(NamedTuple):
    seeds: int
    """In all, those so far included."""
    chance: float
    """That they decide it."""

    @property
    def likely(self) -> bool:
        return self.chance >= _LIKELY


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
    level: float = 0.95
    """Of the interval, which decides only if all of it lies on one side of the region's edge."""

    @classmethod
    def of(
        cls, differences: ArrayLike, correlation: float, rope: float, lower_is_better: bool = True
    ) -> Self:
        values = np.asarray(differences, dtype=float)
        deviation = float(values.std(ddof=1)) if len(values) > 1 else math.nan
        return cls(float(values.mean()), deviation, len(values), correlation, rope, lower_is_better)

    @property
    def gain(self) -> float:
        """The mean difference, above 0 where it is for the better."""
        return -self.mean if self.lower_is_better else self.mean

    @property
    def scale(self) -> float:
        return self.deviation * self._share(self.seeds)

    @property
    def margin(self) -> float:
        """Half of the interval. NaN for a single seed."""
        return float(self._margin(self.deviation, self.seeds))

    @property
    def interval(self) -> tuple[float, float]:
        return self.mean - self.margin, self.mean + self.margin

    @property
    def tells_apart(self) -> bool:
        return abs(self.mean) > self.margin

    @property
    def chances(self) -> dict[Verdict, float]:
        """NaN for a single seed."""
        if self.scale == 0:
            better, worse = float(self.gain > self.rope), float(self.gain < -self.rope)
        else:
            better = float(stdtr(self.seeds - 1, (self.gain - self.rope) / self.scale))
            worse = float(stdtr(self.seeds - 1, (-self.gain - self.rope) / self.scale))
        return {"better": better, "equivalent": abs(1 - better - worse), "worse": worse}

    @property
    def verdict(self) -> Verdict:
        if abs(self.gain) - self.margin > self.rope:
            return "better" if self.gain > 0 else "worse"
        within = abs(self.gain) + self.margin <= self.rope and self.seeds >= LEAST_SEEDS
        return "equivalent" if within else "undecided"

    @property
    def no_worse(self) -> bool:
        """Better or equivalent, though it may be unclear which."""
        clear = self.gain - self.margin >= -self.rope and self.seeds >= LEAST_SEEDS
        return clear or self.verdict == "better"

    @property
    def no_better(self) -> bool:
        clear = self.gain + self.margin <= self.rope and self.seeds >= LEAST_SEEDS
        return clear or self.verdict == "worse"

    def forecast(self, edge: float) -> Forecast | None:
        """How many seeds it takes to tell whether the gain lies above or below `edge`.

        The further seeds are drawn from the posterior of the differences' mean and spread. It
        gives the first count that is likely to do, or else the largest.
        """
        done, generator, found = self.seeds, np.random.default_rng(0), None
        if done < 2:
            return None
        squares = self.deviation**2 * (done - 1)
        variance = squares / generator.chisquare(done - 1, _FUTURES)
        truth = generator.normal(self.gain, np.sqrt(variance / done))
        for seeds in (count for count in _SEED_COUNTS if count > done):
            more = seeds - done
            step = generator.normal(truth, np.sqrt(variance / more)) - self.gain
            within = 2 * variance * generator.gamma((more - 1) / 2, size=_FUTURES)
            deviation = np.sqrt((squares + within + step**2 * done * more / seeds) / (seeds - 1))
            decided = abs(self.gain + step * more / seeds - edge) >= self._margin(deviation, seeds)
            if (found := Forecast(seeds, _DISCOUNT * float(decided.mean()))).likely:
                break
        return found

    def _share(self, seeds: int) -> float:
        """Resampled training sets overlap, so it does not shrink to 0 with more seeds."""
        return math.sqrt(1 / seeds + self.correlation / (1 - self.correlation))

    def _margin(self, deviation: Any, seeds: int) -> Any:
        return stdtrit(seeds - 1, (1 + self.level) / 2) * deviation * self._share(seeds)
