"""The methods of one dataset and model, ranked. Every view prints these same numbers.

Scores and costs are means over seeds. Rates are medians over the seeds' saved models.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from study.analysis.means import paired_means, scores_by_seed
from study.analysis.problem import Problem, compute_column
from study.analysis.recommendation import Recommendation, recommend
from study.methods.base import Role
from study.metrics import METRICS
from study.store.runs import BASE

CALIBRATION = "calibration_rmse"
"""The measure of calibration that every task has."""
COMPUTE_NOTE = "Compute is in plain trainings of the network. A model that is no network counts 0."
ADJUSTED_NOTE = (
    "A method with fewer seeds is scored by its difference from the best method with all seeds, "
    "on the seeds that both have."
)
_HEADLINES = ("miou", "accuracy", "rmse", "nll")
_UNBOUNDED = ("nll", "return", "random_return")


class Score(NamedTuple):
    """A test metric over seeds. Both numbers are NaN where no seed has it."""

    mean: float
    """The mean, made comparable between methods whose seeds differ. See `Row.adjusted`."""
    error: float
    """The standard error over the method's own seeds. NaN for a single seed."""


@dataclass(frozen=True)
class Row:
    """One method's row of a leaderboard."""

    rank: int | None
    """The rank by `score`, from 1. Equal scores share a rank. It is None without a score, and for
    a method that was passed over for failing, since the mean of its other seeds flatters it."""
    method: str
    """The config name."""
    label: str
    explanation: str
    role: Role
    recommended: bool
    score: Score
    headline: Score
    calibration: Score
    adjusted: bool
    """Whether it has fewer seeds than another method, so that its scores are not plain means."""
    seconds: float
    """The training time for one seed, with every trial. Costs leave out the seeds that failed."""
    amortised: bool
    """Whether those seconds are a share of a stack of networks that trained together."""
    compute: float
    """The compute for one seed, in trainings. It is 0 for a method without a network."""
    trainings: float
    """How many trainings one seed started, pruned or not."""
    seeds: int
    """How many seeds ended with a score."""
    failed_seeds: int
    """How many seeds diverged or crashed."""
    planned_seeds: int
    rates: dict[str, float]
    """The saved models' median rate by layer. It is empty for a method without dropout."""


@dataclass(frozen=True)
class Leaderboard:
    """The methods of the base condition from the best to the worst, and then the unranked ones."""

    dataset: str
    model: str
    name: str
    """What readers call the dataset, with the model where it has several."""
    metric: str
    """The key in `METRICS` of each row's `score`."""
    headline_metric: str | None
    """The key of `headline`: the first of mIoU, accuracy, RMSE and NLL that is not `metric`."""
    rows: list[Row]
    recommendation: Recommendation | None

    @property
    def shown_metrics(self) -> list[str]:
        """The metrics of its columns, beginning with the one that ranks it."""
        metrics = (self.metric, self.headline_metric, CALIBRATION)
        return list(dict.fromkeys(metric for metric in metrics if metric))

    def row(self, method: str) -> Row:
        """Return a method's row, by its config name."""
        return next(row for row in self.rows if row.method == method)


def leaderboard(problem: Problem) -> Leaderboard:
    """Rank the problem's methods, finished or not."""
    metric = problem.ranking_metric
    ended_well = problem.results[problem.results.status == "ok"]
    present = (name for name in _HEADLINES if ended_well[name].notna().any())
    headline_metric = next((name for name in present if name != metric), None)

    arms = problem.base_arms
    groups = [ended_well[ended_well.method == arm.method] for arm in arms]
    scores, calibrations = summarise(groups, metric), summarise(groups, CALIBRATION)
    headlines = [Score(math.nan, math.nan)] * len(arms)
    if headline_metric:
        headlines = summarise(groups, headline_metric)
    recommendation = recommend(problem)
    unreliable = recommendation.unreliable if recommendation else ()
    losses = pd.Series([METRICS[metric].sign * score.mean for score in scores], dtype=float)
    ranks = losses.mask(pd.Series([arm.method in unreliable for arm in arms])).rank(method="min")
    unit, one_training = _one_training(problem)
    most_seeds = max(runs[metric].count() for runs in groups)

    rows = []
    for place, (arm, runs) in enumerate(zip(arms, groups, strict=True)):
        seeds, compute = int(runs[metric].count()), float(runs[unit].astype(float).mean())
        row = Row(
            rank=None if math.isnan(ranks[place]) else int(ranks[place]),
            method=arm.method,
            label=problem.selection.method_label(arm.method),
            explanation=problem.explanation(arm.method),
            role=arm.role,
            recommended=bool(recommendation and recommendation.method == arm.method),
            score=scores[place],
            headline=headlines[place],
            calibration=calibrations[place],
            adjusted=bool(0 < seeds < most_seeds),
            seconds=float(runs.seconds.astype(float).mean()),
            amortised=bool((runs["stack"] > 1).any()),
            compute=compute / one_training if compute else 0.0,
            trainings=float(runs.trainings.astype(float).mean()),
            seeds=seeds,
            failed_seeds=problem.lost_seeds(arm.method),
            planned_seeds=len(arm.runs),
            rates=problem.saved_rates(arm.method),
        )
        rows.append(row)
    rows.sort(key=lambda row: (row.rank or math.inf, not row.recommended))
    return Leaderboard(
        problem.dataset,
        problem.model,
        problem.name,
        metric,
        headline_metric,
        rows,
        recommendation,
    )


def summarise(groups: Sequence[pd.DataFrame], metric: str) -> list[Score]:
    """Return a metric's score for each group of rows of the results, such as each method's."""
    if not groups:
        return []
    scores = [scores_by_seed(runs, metric) for runs in groups]
    seeds = sorted({seed for each in scores for seed in each})
    table = np.array([[each.get(seed, math.nan) for seed in seeds] for each in scores])
    sign = METRICS[metric].sign
    mean_losses, _ = paired_means(sign * table)
    means = sign * mean_losses
    if metric not in _UNBOUNDED:  # Adding a difference could take a score out of its range.
        is_share = METRICS[metric].better == "higher" or metric == "coverage_95"
        means = means.clip(0, 1 if is_share else None)
    errors = (_standard_error(list(each.values())) for each in scores)
    return [Score(float(mean), error) for mean, error in zip(means, errors, strict=True)]


def _standard_error(scores: Sequence[float]) -> float:
    if len(scores) < 2 or not all(map(math.isfinite, scores)):
        return math.nan
    return float(np.std(scores, ddof=1)) / math.sqrt(len(scores))


def compute_note(*shown: Problem) -> str:
    """Return what a compute of 1 means on these problems."""
    if any(problem.info.task == "control" for problem in shown):
        return f"{COMPUTE_NOTE} For an agent, the trainings of all its episodes count as one."
    return COMPUTE_NOTE


def _one_training(problem: Problem) -> tuple[str, float]:
    """Return the column that counts compute, and its value for the cheapest full training.

    That is the one without dropout, if the study has it. Hiding methods does not change the unit.
    """
    problem = problem.unfiltered
    unit = compute_column(problem.results)
    costs: dict[str, list[float]] = {}
    for run in problem.runs:
        if run.arm.condition == BASE and run.status == "ok" and run.chosen.checks:
            costs.setdefault(run.arm.method, []).append(getattr(run.chosen, unit))
    means = [fmean(by_seed) for by_seed in costs.values()]
    return unit, min((mean for mean in means if mean), default=math.nan)
