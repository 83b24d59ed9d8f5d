"""The warnings that every view shows beside a recommendation."""

from collections.abc import Iterable, Sequence
from statistics import median_low

from study.analysis.problem import Problem
from study.analysis.recommendation import Recommendation
from study.analysis.robustness import start_effects
from study.analysis.statistics import LEAST_SEEDS
from study.core.records import Fit
from study.methods import method_for
from study.report.numbers import amount, rate_range
from study.store.diagnostics import OVERFIT_EARLY

_UNMOVED = 0.1  # Rates that end within this share of their start never left it.
_EARLY_SHARE = 0.25  # Rates that have moved less than this share of their way are not yet learned.


def caveats(problem: Problem, recommendation: Recommendation) -> list[str]:
    """Return a short sentence for each reason to doubt the recommendation."""
    sentences = []
    method, seeds = recommendation.method, len(recommendation.seeds)
    if seeds < LEAST_SEEDS and len(recommendation.ranking) > 1:
        count = "one seed" if seeds == 1 else f"{seeds} seeds"
        sentences.append(f"With only {count}, this choice may be luck: run more seeds.")
    if recommendation.learned and recommendation.noise_shape_only:
        sentences.append(
            "Its RMSE is no better than that of a constant prediction, so it has learned little "
            "more than the shape of the noise."
        )
    if _stopped_too_early(problem, method):
        sentences.append("Training may have stopped too early: try more train.steps.")
    if problem.methods_with_diagnostic(OVERFIT_EARLY):
        sentences.append(
            "The networks overfit early, so train.lr=auto (a tuned learning rate) may do better."
        )
    if spread := start_sensitivity(problem, recommendation):
        sentences.append(
            f"Its starting rate moves its test NLL by {amount(spread, 'nll')}, which could change "
            "the choice."
        )
    if lost := problem.lost_seeds(method):
        total = problem.finished_seeds(method)
        sentences.append(f"It diverged or crashed on {lost} of {total} seeds, which do not count.")
    if missing := sum(len(arm.runs) for arm in problem.base_arms) - len(problem.results):
        runs = "1 run has" if missing == 1 else f"{missing} runs have"
        sentences.append(f"This may change, since {runs} yet to finish.")
    return sentences


def start_sensitivity(problem: Problem, recommendation: Recommendation | None) -> float | None:
    """Return how far the starting rate moves the recommended method's mean test NLL.

    The result is None unless that exceeds the tolerance of a choice that was made by the same NLL.
    """
    if not recommendation or len(recommendation.ranking) == 1:
        return None
    if (recommendation.metric, problem.inference) != ("nll", "mc"):
        return None
    effect = start_effects(problem).get(recommendation.method)
    if effect and effect.gain > recommendation.tolerance:
        return effect.gain
    return None


def _stopped_too_early(problem: Problem, recommended: str) -> bool:
    """Return whether the recommended method, or half of the networks, was best at the last step.

    One other network is not enough, since the control at a low learning rate is often that slow.
    """
    unfinished = problem.methods_with_diagnostic("best-step-last")
    networks = [method for method in problem.finished if not method_for(method).estimator]
    return recommended in unfinished or 2 * len(unfinished) >= max(len(networks), 1)


def saved_too_early(problem: Problem, method: str, conditions: Iterable[str]) -> list[str]:
    """Return a sentence for each condition whose models were saved before their rates had moved.

    A condition counts if that happened on half of its seeds or more.
    """
    runs = [run for run in problem.runs if run.arm.method == method and run.status == "ok"]
    runs = [run for run in runs if run.arm.role == "learned"]
    sentences = []
    for condition in conditions:
        fits = [run.chosen for run in runs if run.arm.condition == condition]
        early = [fit for fit in fits if _is_early(fit)]
        if early and 2 * len(early) >= len(fits):
            step = median_low(fit.best.step for fit in early)
            sentences.append(
                f"From the starting rate {rate_range(early[0].start_rates)}, the saved model had "
                f"not yet learned its rates on {len(early)} of {len(fits)} seeds: it was best on "
                f"the validation data at about step {step:,} of {early[0].steps:,}, when they "
                "were still near their start."
            )
    return sentences


def _is_early(fit: Fit) -> bool:
    """Return whether the rates left their start, but mostly after the step that was saved."""
    if fit.kept is None:
        return False
    start = fit.start_rates
    whole_way = _distance(fit.checks[-1].rates, start)
    if whole_way <= _UNMOVED * sum(start):
        return False
    return _distance(fit.best.rates, start) < _EARLY_SHARE * whole_way


def _distance(rates: Sequence[float], start: Sequence[float]) -> float:
    return sum(abs(now - before) for now, before in zip(rates, start, strict=False))
