"""The one method to use for each dataset and model, with its rates and what it may lose."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from study.analysis.choice import choose
from study.analysis.options import AGENT_ROPE
from study.analysis.problem import Problem, compute_column
from study.analysis.statistics import Comparison
from study.methods import CHANCE, rank
from study.metrics import METRICS

_TOLERANCE_SHARE = 0.2  # The tolerance, as a share of the region of equivalence.
_CLEAR_ERRORS = 3  # A gain of so many standard errors is more than noise, however small it is.
_ROLES_BY_SIMPLICITY = ("control", "reference", "learned", "searched")
_TOO_MANY_FAILURES = 0.5  # After this share of failed seeds, the others say little.


@dataclass(frozen=True)
class Recommendation:
    """The method to use on one dataset with one model. Scores are in the metric's own units."""

    method: str
    seeds: tuple[int, ...]
    """The seeds on which the method ended well."""
    rates: dict[str, float]
    """The median rate of its saved models by layer. It is empty for a method without dropout."""
    metric: str
    expected_loss: float
    """How much worse than the truly best method it is expected to be. NaN with one seed."""
    score: float
    """Its mean test score, corrected for the bias of being chosen on the same scores."""
    learned: bool
    """False if no method was shown to beat a constant prediction, which is then recommended."""
    noise_shape_only: bool
    """Whether its RMSE is no better than a constant's, so it gains by its noise model alone."""
    ranking: tuple[str, ...]
    """All candidates: this one, and then the others from the best mean to the worst."""
    leader: str
    """The candidate with the best mean."""
    gap: float
    """How far the recommended method's mean is behind the leader's."""
    shortfalls: dict[str, float]
    """The number that each candidate had to keep under the tolerance. That is its expected loss,
    or its mean's distance from the leader's if the scores are too noisy for any to pass."""
    tolerance: float
    """A loss that is too small to pay for a more expensive method."""
    rivals: tuple[str, ...]
    """The methods that may yet prove better by enough to matter."""
    unreliable: tuple[str, ...]
    """The methods that diverged or crashed more often than this one, which counted against them."""


def recommend(problem: Problem) -> Recommendation | None:
    """Return the cheapest method that is about as good as the best, or None without any score."""
    problem = problem.with_controls
    metric = problem.ranking_metric
    sign = METRICS[metric].sign
    scores = problem.scores(metric)
    if scores.empty:
        return None
    failures = {m: problem.lost_seeds(m) / problem.finished_seeds(m) for m in problem.finished}
    by_cost = _cheapest_first(problem, _candidates(problem, scores, failures))
    # A failed training shows at once and is never deployed. So it is a cost, which comes before
    # compute, but no reason to give up a method that is better by more than the tolerance.
    scores = scores.loc[sorted(by_cost, key=failures.__getitem__)].dropna(axis=1, how="all")
    methods: list[str] = list(scores.index)
    tolerance = _tolerance(problem, metric, scores)
    choice = choose(sign * scores.to_numpy(), problem.correlation, tolerance)

    place, optimism = choice.place, float(np.nan_to_num(choice.optimism))
    learned = _beats_a_constant(problem, methods[place], optimism)
    if not learned and CHANCE in methods:
        place, optimism = methods.index(CHANCE), 0.0
    method, expected_loss = methods[place], float(choice.expected_losses[place])
    by_mean = [methods[each] for each in np.argsort(choice.means, kind="stable")]
    threats = dict(zip(methods, choice.threats(place), strict=True))
    rivals = (m for m in by_mean if m != method and threats[m] > tolerance / 2)
    own_scores = scores.iloc[place].dropna()
    is_sure = (choice.expected_losses < tolerance).any()
    shortfalls = choice.expected_losses if is_sure else choice.means - choice.means.min()
    return Recommendation(
        method=method,
        seeds=tuple(int(seed) for seed in own_scores.index),
        rates=problem.saved_rates(method),
        metric=metric,
        expected_loss=expected_loss,
        score=float(own_scores.mean()) + sign * optimism,
        learned=learned,
        noise_shape_only=_gains_by_noise_shape(problem, method),
        ranking=(method, *(other for other in by_mean if other != method)),
        leader=by_mean[0],
        gap=float(choice.means[place] - choice.means.min()),
        shortfalls=dict(zip(methods, map(float, shortfalls), strict=True)),
        tolerance=tolerance,
        rivals=tuple(rivals) if expected_loss > tolerance else (),
        unreliable=tuple(other for other in failures if failures[other] > failures[method]),
    )


def _candidates(problem: Problem, scores: pd.DataFrame, failures: dict[str, float]) -> list[str]:
    """Return the methods that can be recommended.

    Args:
        failures: By method, the share of its seeds on which it diverged or crashed.
    """
    models = [method for method in scores.index if method != CHANCE]
    fewest = min((failures[method] for method in models), default=0.0)
    reliable = [
        method
        for method in scores.index
        if failures[method] < _TOO_MANY_FAILURES or failures[method] <= fewest
    ]
    if models and problem.learning_metric != problem.metric:
        reliable = [method for method in reliable if method != CHANCE]
    # In an unfinished study, a method may not yet share enough seeds with the others.
    present = scores.loc[reliable].notna()
    counts = present.sum(axis=1)
    shared = present.loc[:, present[counts == counts.max()].all()].sum(axis=1)
    enough = min(2, shared.max())
    if not enough:
        return [str(counts.idxmax())]
    return [method for method in reliable if shared[method] >= enough]


def _cheapest_first(problem: Problem, methods: list[str]) -> list[str]:
    """Order methods by their compute to within a factor of two, and then by their simplicity.

    Compute is counted and not timed, so the order is the same on every machine. Methods that train
    no network come first.
    """
    results = problem.results[problem.results.status == "ok"]
    compute = results.groupby("method")[compute_column(results)].mean()
    least = compute[compute > 0].min()
    roles = {arm.method: arm.role for arm in problem.base_arms}
    rates = problem.base(problem.selection.dropout)
    with_dropout = set(rates.method[rates.p > 0])

    def cost(method: str) -> tuple[int, int, bool, tuple[int, int], str]:
        doublings = math.floor(math.log2(compute[method] / least)) if compute[method] else -1
        role = _ROLES_BY_SIMPLICITY.index(roles[method])
        return doublings, role, method in with_dropout, rank(method), method

    return sorted(methods, key=cost)


def _tolerance(problem: Problem, metric: str, scores: pd.DataFrame) -> float:
    """Return a fifth of the metric's region of equivalence: by default 0.01 nats of NLL."""
    if metric == "return":
        return _TOLERANCE_SHARE * AGENT_ROPE * abs(float(problem.results.random_return.mean()))
    rope: float = getattr(problem.selection.options.rope, metric)
    if METRICS[metric].relative:
        rope *= float(scores.mean(axis=1).min())
    tolerance = _TOLERANCE_SHARE * rope
    # Where a class is rare, that can be more than all there is to learn, and a constant would do.
    # The region around a constant's NLL is a share of that NLL, and so shrinks with it.
    if around_constant := problem.compare(CHANCE, CHANCE, metric):
        return min(tolerance, around_constant.rope)
    return tolerance


def _beats_a_constant(problem: Problem, method: str, optimism: float) -> bool:
    """Return whether its gain is beyond the region of equivalence, or else well beyond noise.

    Without a constant to compare with, or without another method, there is no case against it.
    """
    if method == CHANCE:
        return problem.finished == [CHANCE]
    found = problem.compare(method, CHANCE, problem.learning_metric)
    if not found or found.gain - optimism > found.rope:
        return True
    return _is_clear(found) and not _gains_by_noise_shape(problem, method)


def _gains_by_noise_shape(problem: Problem, method: str) -> bool:
    """Return whether a regression's predictions are no closer to the targets than a constant's."""
    rmse = problem.compare(method, CHANCE, "rmse")
    if rmse is None or method == CHANCE:
        return False
    return rmse.gain <= rmse.rope and not _is_clear(rmse)


def _is_clear(found: Comparison) -> bool:
    return found.gain > _CLEAR_ERRORS * found.scale
