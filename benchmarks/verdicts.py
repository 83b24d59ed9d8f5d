"""Measures how often a study's decisions are wrong, in simulations where the truth is known.

It prints four tables: wrong answers, decided answers, the expected loss and quoted score of the
recommended method against their true values, and how well the forecast of seeds holds.

The unit is the half-width of the region of equivalence, within which differences are treated as a
tie. A wrong answer is likeliest where the truth lies just beyond the region's edge, so the first
table puts it there.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from study.analysis.choice import choose
from study.analysis.means import Array
from study.analysis.rounds import ROUNDS
from study.analysis.statistics import LEAST_SEEDS, Comparison, Looks, interval_level, margin_factor
from study.analysis.verdicts import is_as_good

TEST_SHARE = 0.1
WORLDS = {
    "normal": TEST_SHARE,
    "fixed split": 0.0,
    "resampled fits": TEST_SHARE,
    "heavy tails": TEST_SHARE,
    "skewed": TEST_SHARE,
    "rare failures": TEST_SHARE,
    "rare failures, fixed split": 0.0,
    "one skewed noise": 0.0,
}
"""The name of each model of the scores' errors, with the correlation between its seeds."""


class Look(NamedTuple):
    """One look at the answers: after how many seeds, and in which scheme of looks."""

    seeds: int
    kind: Looks


PROCEDURES = {
    **{f"{seeds} seeds": [Look(seeds, "once")] for seeds in (2, 3, 5, 10, 20)},
    "auto": [Look(seeds, "rounds") for seeds in ROUNDS],
    "auto, two budgets": [Look(seeds, "rounds") for seeds in sorted((3, 14, *ROUNDS))],
    **{
        f"by hand from {first}": [
            Look(first, "once"),
            *(Look(seeds, "extended") for seeds in (5, 10, 20, 50) if seeds > first),
        ]
        for first in (2, 5, 10)
    },
}
_MOST_SEEDS = 50
_ROWS = 200
_EPSILON = 1e-6


def errors(world: str, seeds: int, trials: int, methods: int) -> Array:
    """Return each method's score on each seed less its true mean, as (methods, trials, seeds)."""
    generator, shape = np.random.default_rng(0), (methods, trials, seeds)
    if world == "resampled fits":
        scores = np.stack([_regressions(generator, seeds, methods) for _ in range(trials)], axis=1)
        return np.asarray(scores - scores.mean())  # All methods have the same true mean.
    own = generator.normal(size=shape)
    if world == "heavy tails":
        own = generator.standard_t(3, shape) / 3**0.5
    elif world == "skewed":  # The learned method alone, or the differences would be symmetric.
        own[1] = generator.exponential(size=shape[1:]) - 1
    elif world.startswith("rare failures"):
        own[1] += 10 * ((generator.random(shape[1:]) < 0.05) - 0.05)
    elif world == "one skewed noise":
        own = np.zeros(shape)
        own[1] = generator.exponential(size=shape[1:]) - 1
    shared = WORLDS[world] ** 0.5 * generator.normal(size=(methods, trials, 1))
    return np.asarray(shared + (1 - WORLDS[world]) ** 0.5 * own)


def _regressions(generator: np.random.Generator, seeds: int, methods: int) -> Array:
    """Return the test errors of methods that each see one of several equally useful columns."""
    x = generator.normal(size=(_ROWS, methods))
    y = x.sum(1) + generator.normal(size=_ROWS)
    orders = generator.permuted(np.tile(np.arange(_ROWS), (seeds, 1)), axis=1)
    train, test = orders[:, : int(0.72 * _ROWS)], orders[:, int(0.9 * _ROWS) :]
    slopes = (x[train] * y[train, None]).sum(1) / (x[train] ** 2).sum(1)
    return np.asarray(((x[test] * slopes[:, None] - y[test, None]) ** 2).mean(1).T)


def intervals(gains: Array, look: Look, correlation: float) -> tuple[Array, Array]:
    """Return the two ends of each trial's interval at one look, from gains of (trials, seeds)."""
    seen = gains[:, : look.seeds]
    level = interval_level(look.kind, correlation > 0, look.seeds)
    margin = seen.std(axis=1, ddof=1) * margin_factor(look.seeds, correlation, level)
    return seen.mean(axis=1) - margin, seen.mean(axis=1) + margin


def wrong_trials(noise: Array, looks: Sequence[Look], correlation: float) -> pd.DataFrame:
    """Return whether any look gives each answer, for trials in which it is only just untrue.

    A real study stops at the first decided answer, so this can only count too many.
    """
    baseline, learned, searched = noise
    given = []
    for look in looks:
        enough = look.seeds >= LEAST_SEEDS
        low, high = intervals(baseline - learned, look, correlation)
        searched_low, _ = intervals(baseline - searched, look, correlation)
        pair_low, pair_high = intervals(searched - learned, look, correlation)
        answers = {
            "yes": np.maximum(low, searched_low) > _EPSILON,
            "no": (high < -_EPSILON) & (enough | (high < -2)),
            "stop-searching": (pair_low > _EPSILON) & (enough | (pair_low > 2)),
            "keep-searching": pair_high < -_EPSILON,
        }
        given.append(pd.DataFrame(answers))
    return pd.concat(given).groupby(level=0).any()


def wrong_shares(world: str, trials: int = 40_000) -> dict[str, float]:
    """Return for each procedure the share of trials that give its commonest wrong answer."""
    if world == "resampled fits":  # Each of its trials fits real regressions.
        trials //= 10
    noise = errors(world, _MOST_SEEDS, trials, 3)
    return {
        name: float(wrong_trials(noise, looks, WORLDS[world]).mean().max())
        for name, looks in PROCEDURES.items()
    }


def decided_shares(world: str, trials: int = 40_000) -> dict[str, float]:
    """Return the share of trials that end rightly decided, two deviations from the region's edge.

    The deviation is that of one seed's difference between the two methods.
    """
    gains = 2 + errors(world, _MOST_SEEDS, trials, 1)[0]
    shares = {}
    for name, looks in PROCEDURES.items():
        decided = [intervals(gains, look, WORLDS[world])[0] > 0 for look in looks]
        shares[name] = float(np.any(decided, axis=0).mean())
    return shares


def recommendations(world: str, seeds: int, spread: float, trials: int = 2_000) -> dict[str, float]:
    """Return means over studies of six methods: the loss and the error of the recommended one.

    True scores scatter by `spread` deviations of one seed. That deviation is drawn for each study,
    from 0.02 to 0.2 nats, and the tolerance is 0.01 nats.
    """
    generator, rows = np.random.default_rng(1), []
    noises = errors(world, seeds, trials, 6)
    noises /= noises.std()
    for noise in noises.transpose(1, 0, 2):
        deviation = 0.02 * 10 ** generator.random()
        truth = generator.normal(0, spread * deviation, len(noise))
        found = choose(truth[:, None] + deviation * noise, WORLDS[world], 0.01)
        flattered = truth[found.place] - found.means[found.place]
        true_loss = truth[found.place] - truth.min()
        expected_loss = found.expected_losses[found.place]
        rows.append((expected_loss, true_loss, flattered, flattered - found.optimism))
    columns = ["expected loss", "true loss", "mean flatters by", "quoted score flatters by"]
    return dict(zip(columns, np.mean(rows, axis=0), strict=True))


def forecasts(seeds: int, trials: int = 2_000) -> pd.DataFrame:
    """Return each undecided trial's forecast, and whether it held when those seeds were added.

    True gains are 0 ± 2, and deviations are from 0.2 to 5.
    """
    generator, rows = np.random.default_rng(1), []
    for world in ("normal", "fixed split"):
        correlation = WORLDS[world]
        first_level = interval_level("once", correlation > 0, seeds)
        later_level = interval_level("extended", correlation > 0, seeds)
        for noise in errors(world, 100, trials // 2, 1)[0]:
            differences = generator.normal(0, 2) + 5 ** generator.uniform(-1, 1) * noise
            first = replace(Comparison.of(differences[:seeds], correlation, 1.0), level=first_level)
            if is_as_good(first) == "undecided" and (said := first.forecast(-1.0, later_level)):
                later = Comparison.of(differences[: said.seeds], correlation, 1.0)
                held = is_as_good(replace(later, level=later_level)) != "undecided"
                rows.append((said.likely, said.chance, held))
    return pd.DataFrame(rows, columns=["likely", "said", "held"])


def _show(title: str, table: pd.DataFrame, digits: int = 3) -> None:
    print(f"{title}\n{table.round(digits).to_string()}\n")


def main() -> None:
    _show("Wrong answers", pd.DataFrame({world: wrong_shares(world) for world in WORLDS}).T)
    normal = ("normal", "fixed split")
    _show("Decided answers", pd.DataFrame({world: decided_shares(world) for world in normal}).T)

    cases = [(w, n, spread) for w in WORLDS for n in (5, 20) for spread in (0.25, 0.5, 1, 2)]
    chosen = pd.DataFrame({case: recommendations(*case, trials=400) for case in cases}).T
    for place, name in enumerate(("error model", "seeds", "spread of the true scores")):
        means = chosen.groupby(level=place, sort=False).mean()
        means["ratio"] = means["expected loss"] / means["true loss"]
        _show(f"The recommended method, by {name}", means, 4)
    _show("The recommended method, over all", chosen.mean().to_frame().T, 4)

    made = pd.concat({seeds: forecasts(seeds) for seeds in (2, 5, 20)}, names=["seeds"])
    groups = made.groupby(["seeds", "likely"])
    _show("Forecasts of seeds", groups.mean().assign(trials=groups.size()), 2)


if __name__ == "__main__":
    main()
