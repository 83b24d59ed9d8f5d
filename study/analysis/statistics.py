"""The Bayesian correlated t-test of Benavoli, Corani, Demšar and Zaffalon (2017)."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

LEAST_SEEDS = 3
"""The fewest seeds that can show a tie, since two may agree by luck."""
_SEED_COUNTS = (3, 5, 10, 20, 50, 100)  # The totals that a forecast considers.
_LIKELY = 0.8
_FUTURES = 10_000  # The number of simulated continuations of a study.
# Only undecided cases get a forecast, and they lie nearer to the edge than a flat prior expects.
_DISCOUNT = 0.95

Verdict = Literal["better", "equivalent", "worse", "undecided"]
Looks = Literal["once", "rounds", "extended"]
"""How often a study's answers can be looked at: once, after each planned round, or again after
seeds were added by hand."""

# Each keeps wrong answers under 5% over all looks, in every error model of benchmarks/verdicts.py.
# They are far above 95% because a few seeds may all miss a method's rare bad trainings. On a fixed
# split those can be the only noise that there is, so it needs a higher level.
_LEVELS_IF_RESAMPLED = {"once": 0.975, "rounds": 0.992, "extended": 0.999}
_LEVELS_IF_FIXED = {"once": 0.993, "rounds": 0.999, "extended": 0.9999}
_LEVEL_FOR_TWO_SEEDS = 0.98  # The tails of Student's t then allow for most of a skew already.


def interval_level(looks: Looks, resampled: bool, seeds: int) -> float:
    """Return the level of the intervals that decide a study's answers."""
    if resampled:
        return _LEVELS_IF_RESAMPLED[looks]
    if looks == "once" and seeds == 2:
        return _LEVEL_FOR_TWO_SEEDS
    return _LEVELS_IF_FIXED[looks]


def error_factor(seeds: int, correlation: float) -> float:
    """Return the standard error of a mean over seeds, in standard deviations of one seed.

    Resampled training sets overlap, so it does not shrink to 0 with more seeds.
    """
    return math.sqrt(1 / seeds + correlation / (1 - correlation))


def margin_factor(seeds: int, correlation: float, level: float) -> float:
    """Return half of the interval's width, in standard deviations of one seed."""
    return float(stdtrit(seeds - 1, (1 + level) / 2)) * error_factor(seeds, correlation)


class Forecast(NamedTuple):
    """How likely more seeds are to decide an answer."""

    seeds: int
    """The total number of seeds, including those that have run."""
    chance: float
    """The probability that they decide the answer."""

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
    """The correlation between seeds: the test share of resampled splits, or 0 on a fixed one."""
    rope: float
    """The region of practical equivalence: smaller differences are treated as a tie."""
    lower_is_better: bool = True
    level: float = 0.95
    """The level of the interval."""

    @classmethod
    def of(
        cls, differences: ArrayLike, correlation: float, rope: float, lower_is_better: bool = True
    ) -> Self:
        """Return the comparison for these differences, of which there is one for each seed."""
        values = np.asarray(differences, dtype=float)
        deviation = float(values.std(ddof=1)) if len(values) > 1 else math.nan
        return cls(float(values.mean()), deviation, len(values), correlation, rope, lower_is_better)

    @property
    def gain(self) -> float:
        """The mean difference, above 0 where it is for the better."""
        return -self.mean if self.lower_is_better else self.mean

    @property
    def scale(self) -> float:
        """The standard error of the mean difference."""
        return self.deviation * error_factor(self.seeds, self.correlation)

    @property
    def margin(self) -> float:
        """Half of the interval's width. It is NaN for a single seed."""
        return self.deviation * margin_factor(self.seeds, self.correlation, self.level)

    @property
    def interval(self) -> tuple[float, float]:
        return self.mean - self.margin, self.mean + self.margin

    @property
    def tells_apart(self) -> bool:
        """Whether the interval excludes 0, however small the difference is."""
        return abs(self.mean) > self.margin

    @property
    def chances(self) -> dict[Verdict, float]:
        """The posterior probability of each verdict. They are NaN for a single seed."""
        if self.scale == 0:
            better, worse = float(self.gain > self.rope), float(self.gain < -self.rope)
        else:
            better = float(stdtr(self.seeds - 1, (self.gain - self.rope) / self.scale))
            worse = float(stdtr(self.seeds - 1, (-self.gain - self.rope) / self.scale))
        return {"better": better, "equivalent": abs(1 - better - worse), "worse": worse}

    @property
    def verdict(self) -> Verdict:
        """Where the whole interval lies: beyond the region of equivalence, in it, or neither."""
        if abs(self.gain) - self.margin > self.rope:
            return "better" if self.gain > 0 else "worse"
        within = abs(self.gain) + self.margin <= self.rope and self.seeds >= LEAST_SEEDS
        return "equivalent" if within else "undecided"

    @property
    def no_worse(self) -> bool:
        """Whether the method is better or equivalent, though it may be unclear which."""
        clear = self.gain - self.margin >= -self.rope and self.seeds >= LEAST_SEEDS
        return clear or self.verdict == "better"

    @property
    def no_better(self) -> bool:
        """Whether the method is worse or equivalent, though it may be unclear which."""
        clear = self.gain + self.margin <= self.rope and self.seeds >= LEAST_SEEDS
        return clear or self.verdict == "worse"

    def forecast(self, edge: float, level: float) -> Forecast | None:
        """Return how many seeds it takes to tell on which side of `edge` the gain lies.

        It gives the first count that is likely to do with an interval of this level, or else the
        largest.
        """
        found = None
        if self.seeds > 1:
            for seeds in (count for count in _SEED_COUNTS if count > self.seeds):
                found = Forecast(seeds, self.chance_to_decide(edge, seeds, level))
                if found.likely:
                    break
        return found

    def chance_to_decide(self, edge: float, seeds: int, level: float) -> float:
        """Return the chance that with so many seeds in all, the interval will not hold `edge`.

        The further seeds are drawn from the posterior of the differences' mean and spread.
        """
        done, more, generator = self.seeds, seeds - self.seeds, np.random.default_rng(0)
        squares = self.deviation**2 * (done - 1)
        variance = squares / generator.chisquare(done - 1, _FUTURES)
        truth = generator.normal(self.gain, np.sqrt(variance / done))
        step = generator.normal(truth, np.sqrt(variance / more)) - self.gain
        within = 2 * variance * generator.gamma((more - 1) / 2, size=_FUTURES)
        deviation = np.sqrt((squares + within + step**2 * done * more / seeds) / (seeds - 1))
        margin = deviation * margin_factor(seeds, self.correlation, level)
        return _DISCOUNT * float(np.mean(abs(self.gain + step * more / seeds - edge) >= margin))
