"""`train.lr=auto`: one learning rate for all methods of a seed, chosen without dropout.

That way, dropout can never be credited with repairing a learning rate that is too high.
"""

from collections.abc import Generator, Sequence

from study.core.records import Fit
from study.core.specs import FitSpec
from study.methods.base import best_of

LADDER = (1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)
_START = LADDER.index(3e-3)


def choose_learning_rate(seed: int) -> Generator[Sequence[FitSpec], Sequence[Fit], float]:
    """Try learning rates from `LADDER`, until both neighbours of the best have been tried."""
    tried: dict[int, Fit] = {}
    best = _START
    while True:
        around_best = (rung for rung in (best, best - 1, best + 1) if 0 <= rung < len(LADDER))
        rungs = [rung for rung in around_best if rung not in tried]
        if not rungs:
            break
        fits = yield [FitSpec(seed, settings={"train.lr": LADDER[rung]}) for rung in rungs]
        tried |= zip(rungs, fits, strict=True)
        winner = best_of(list(tried.values()))
        if winner.status == "failed":
            break
        if winner.status == "diverged":  # None has ended well, so go on below the lowest.
            best = min(tried)
        else:
            best = next(rung for rung, fit in tried.items() if fit is winner)
    return LADDER[best]
