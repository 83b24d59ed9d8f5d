"""What a search has to spend before it is as good as one training with learned rates."""

import math
from typing import NamedTuple

import pandas as pd

from study.analysis.problem import Problem, compute_column
from study.methods import split_name
from study.metrics import METRICS


class BreakEven(NamedTuple):
    """A search's curve beside a learned method's score and cost, as means over shared seeds."""

    curve: pd.DataFrame
    """A row for each trial, with the test `score` of the best trial so far on validation, its
    standard `error`, and the `cost` so far."""
    score: float
    error: float
    cost: float
    unit: str
    """The unit of the costs: `seconds`, `passes` or `steps`."""
    match: int | None
    """The first trial at which the search is as good."""


def break_even(problem: Problem, learned: str, searched: str) -> BreakEven | None:
    """Return the search's progress against the learned method, or None if it is unknown."""
    if any(arm.settings.get("refit") for arm in problem.base_arms):
        return None  # Only a search's winner is refitted, so its trials cannot be compared.
    if split_name(learned)[1] or split_name(searched)[1]:
        return None  # Likewise, only the winner gets a post-hoc step.
    results, sign = problem.results, METRICS[problem.metric].sign
    # A stack's seconds depend on how full it was, so compute is the fair measure then.
    devices = results.device[results.engine != "estimator"].nunique()
    is_unevenly_timed = (results["stack"] > 1).any() or devices > 1
    unit = compute_column(results) if is_unevenly_timed else "seconds"
    learned_runs = results[(results.method == learned) & (results.status == "ok")]
    trials = problem.base(problem.selection.trials)
    trials = trials[(trials.method == searched) & trials.seed.isin(learned_runs.seed)]
    arm = next(arm for arm in problem.base_arms if arm.method == searched)
    if arm.settings.get("search.shared"):
        trials = trials[trials.seed == next(iter(arm.runs))]  # The others repeat its trials.
    trials = trials.groupby("seed").filter(_best_are_tested, sign=sign)
    if trials.test_score.isna().all():
        return None
    by_seed = trials.groupby("seed")
    path = trials.assign(score=by_seed.test_score.ffill(), cost=by_seed[unit].cumsum())
    curve = path.groupby("trial")[["score", "cost"]].mean(skipna=False)
    curve["error"] = path.groupby("trial").score.sem()
    learned_runs = learned_runs[learned_runs.seed.isin(trials.seed)]
    # The choice of a learning rate is the same for both, and is not among the search's trials.
    cost = (learned_runs[unit] - learned_runs.get(f"shared_{unit}", 0)).mean()
    score, error = learned_runs[problem.metric].agg(["mean", "sem"])
    match = min(curve.index[sign * (curve.score - score) <= 0], default=None)
    return BreakEven(curve, score, error, cost, unit, match)


def _best_are_tested(trials: pd.DataFrame, sign: int) -> bool:
    """Return whether each trial that beat all earlier ones has a test score.

    A trial lacks one if its weights were deleted before it was tested.
    """
    finished = trials[trials.status == "ok"]
    loss = sign * finished.validation_score
    return bool(finished.test_score[loss < loss.cummin().shift(fill_value=math.inf)].notna().all())
