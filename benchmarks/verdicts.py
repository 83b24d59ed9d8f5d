"""How often an answer is wrong, and a forecast of seeds right, where the truth is known.

The unit is the region's half-width. A wrong answer is likeliest where the truth lies just beyond
the region's edge, so the first table puts it there.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from study.analysis.statistics import Comparison
from study.analysis.verdicts import either_is_better, is_as_good

SEEDS, TEST_SHARE, JUST = (2, 5, 20), 0.1, 1e-6
WORLDS = (
    "normal",
    "fixed split",
    "heavy tails",
    "skewed",
    "rare failures",
    "one skewed noise",
    "resampled fits",
)
_ROWS = 200


def errors(world: str, seeds: int, trials: int, methods: int) -> NDArray[Any]:
    """Each method's score on each seed, less its true mean: (methods, trials, seeds)."""
    generator, shape = np.random.default_rng(0), (methods, trials, seeds)
    if world == "resampled fits":
        return np.stack([_regressions(generator, seeds, methods) for _ in range(trials)], axis=1)
    own = generator.normal(size=shape)
    if world == "heavy tails":
        own = generator.standard_t(3, shape) / 3**0.5
    elif world == "skewed":  # The learned method alone, or the differences would be symmetric.
        own[1] = generator.exponential(size=shape[1:]) - 1
    elif world == "rare failures":
        own[1] += 10 * ((generator.random(shape[1:]) < 0.05) - 0.05)
    elif world == "one skewed noise":
        own = np.zeros(shape)
        own[1] = generator.exponential(size=shape[1:]) - 1
    shared = _correlation(world) ** 0.5 * generator.normal(size=(methods, trials, 1))
    return np.asarray(shared + (1 - _correlation(world)) ** 0.5 * own)


def _regressions(generator: np.random.Generator, seeds: int, methods: int) -> NDArray[Any]:
    """Each method sees one of several equally useful columns, on splits of one small table."""
    x = generator.normal(size=(_ROWS, methods))
    y = x.sum(1) + generator.normal(size=_ROWS)
    orders = generator.permuted(np.tile(np.arange(_ROWS), (seeds, 1)), axis=1)
    train, test = orders[:, : int(0.72 * _ROWS)], orders[:, int(0.9 * _ROWS) :]
    slopes = (x[train] * y[train, None]).sum(1) / (x[train] ** 2).sum(1)
    return np.asarray(((x[test] * slopes[:, None] - y[test, None]) ** 2).mean(1).T)


def _correlation(world: str) -> float:
    return 0.0 if world in ("fixed split", "one skewed noise") else TEST_SHARE


def wrong_shares(seeds: int, world: str, trials: int = 10_000) -> dict[str, float]:
    """For each answer, the share of trials that give it where it is just not true."""
    baseline, learned, searched = errors(world, seeds, trials, 3)

    def compared(differences: NDArray[Any], gain: float) -> list[Comparison]:
        return [Comparison.of(row - gain, _correlation(world), 1.0) for row in differences]

    def against_baseline(*gains: float) -> list[str]:
        both = map(compared, (learned - baseline, searched - baseline), gains)
        return [either_is_better(pair)[0] for pair in zip(*both, strict=True)]

    answers = {
        "yes": against_baseline(1 - JUST, 1 - JUST),
        "no": against_baseline(1 + JUST, -100),
        "stop-searching": list(map(is_as_good, compared(learned - searched, -1 - JUST))),
        "keep-searching": list(map(is_as_good, compared(learned - searched, -1 + JUST))),
    }
    return {answer: given.count(answer) / trials for answer, given in answers.items()}


def forecasts(seeds: int, trials: int = 5_000) -> pd.DataFrame:
    """Of the undecided trials, with true gains of 0 ± 2 and deviations from 0.2 to 5."""
    generator, rows = np.random.default_rng(1), []
    for world in ("normal", "fixed split"):
        for noise in errors(world, 100, trials // 2, 1)[0]:
            differences = generator.normal(0, 2) + 5 ** generator.uniform(-1, 1) * noise
            first = Comparison.of(differences[:seeds], _correlation(world), 1.0)
            if is_as_good(first) == "undecided" and (said := first.forecast(-1.0)):
                later = Comparison.of(differences[: said.seeds], _correlation(world), 1.0)
                rows.append((said.likely, said.chance, is_as_good(later) != "undecided"))
    return pd.DataFrame(rows, columns=["likely", "said", "held"])


def main() -> None:
    wrong = {(world, seeds): wrong_shares(seeds, world) for world in WORLDS for seeds in SEEDS}
    print(pd.DataFrame(wrong).T.round(3), end="\n\n")
    made = pd.concat({seeds: forecasts(seeds) for seeds in SEEDS}, names=["seeds"])
    groups = made.groupby(["seeds", "likely"])
    print(groups.mean().assign(trials=groups.size()).round(2))


if __name__ == "__main__":
    main()
