"""Computes regrets, and the spread of the held-out rates, from the rows of results."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.regret.tasks import GUESSES, HELDOUT, OTHER_STARTS, Contender, Task
from study.core.records import Inference

_LEAST_REPORTED_RATE = 0.05


class Regret(NamedTuple):
    mean: float
    error: float
    """The standard error of the differences, paired by seed."""
    compute: float
    """The compute, as a multiple of one training at a fixed rate."""


def regrets(rows: pd.DataFrame, task: Task, inference: Inference) -> dict[Contender, Regret]:
    """Return the regret of each contender that has all seeds, once the whole grid has them."""
    found = {each: _rows_of(rows, each, inference, task) for each in task.contenders(inference)}
    complete = {contender: own for contender, own in found.items() if own is not None}
    grid = [Contender("fixed", p) for p in task.grid]
    if not all(contender in complete for contender in grid):
        return {}
    best = min((complete[contender].test_nll for contender in grid), key=pd.Series.mean)
    # Sampled validation is part of a training's cost, unless it is for `mean` inference.
    fixed = rows[(rows.method == "fixed") & (rows.trained_for == "mc")]
    units = {
        "mc": fixed[fixed.p == GUESSES[0]].passes.mean(),
        "mean": fixed[fixed.p == 0].passes.mean(),
    }
    result = {}
    for contender, own in complete.items():
        differences = own.test_nll - best
        error = math.nan
        if np.isfinite(differences).all():
            error = differences.std() / math.sqrt(len(differences))
        compute = (own.passes / own.trained_for.map(units)).mean()
        result[contender] = Regret(differences.mean(), error, compute)
    return result


def _rows_of(
    rows: pd.DataFrame, contender: Contender, inference: Inference, task: Task
) -> pd.DataFrame | None:
    """Return one row for each seed, or None if any is missing.

    With dropout off, the unscaled validation NLL may stop a training too early for a scaled test.
    So a baseline has the better of its two kinds of checkpoint. The held-out rule has no choice.
    """
    is_own = (rows.method == contender.method) & (rows.p == contender.p)
    own = rows[is_own & (rows.inference == inference) & rows.seed.isin(task.seeds)]
    complete = {
        checkpoint: part.set_index("seed")
        for checkpoint, part in own.groupby("checkpoint")
        if len(part) == len(task.seeds)
    }
    if inference not in complete:
        return None
    if contender.method == HELDOUT:
        return complete[inference]
    return min(complete.values(), key=lambda part: part.test_nll.mean())


def odds_spread(rows: pd.DataFrame, inference: Inference) -> float | None:
    """Return the largest factor between the odds of one held-out rate, over seeds and starts.

    A rate counts if its median, which a report would print, is above 0.05. Without such a rate
    the factor is 1. It is None until the other starts have run.
    """
    runs = rows[(rows.method == HELDOUT) & (rows.inference == inference) & (rows.rates != "")]
    if not set(OTHER_STARTS) <= set(runs.p):
        return None
    rates = np.array([listed.split() for listed in runs.rates], dtype=float)
    rates = rates[:, np.median(rates, 0) > _LEAST_REPORTED_RATE]
    odds = rates / (1 - rates)
    return float((odds.max(0) / odds.min(0)).max(initial=1))
