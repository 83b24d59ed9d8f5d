"""Says when a method's saved models are from so early a step that their rates were not learned."""

import math
from collections.abc import Iterable, Sequence
from statistics import median_low

from study.analysis.problem import Problem
from study.core.records import Fit
from study.report.numbers import rate_range

_UNMOVED = 0.1  # A rate that is within this share of its start has not left it.


def saved_too_early(problem: Problem, method: str, conditions: Iterable[str]) -> list[str]:
    """Return a sentence for each condition in which that holds for half of the seeds or more."""
    runs = [run for run in problem.runs if run.arm.method == method and run.status == "ok"]
    sentences = []
    for condition in conditions:
        fits = [r.chosen for r in runs if r.arm.condition == condition and r.arm.role == "learned"]
        early = [fit for fit in fits if _is_early(fit)]
        if early and 2 * len(early) >= len(fits):
            step = median_low(fit.best.step for fit in early)
            sentences.append(
                f"From the starting rate {rate_range(early[0].start_rates)}, the saved model had "
                f"not yet learned its rates on {len(early)} of {len(fits)} seeds: it was best on "
                f"the validation data at about step {step:,} of {early[0].steps:,}, before they "
                "had left their start."
            )
    return sentences


def _is_early(fit: Fit) -> bool:
    """Return whether the rates left their start, but only after the step that was saved."""
    if fit.kept is None:
        return False
    start = fit.start_rates
    return _are_near(fit.best.rates, start) and not _are_near(fit.checks[-1].rates, start)


def _are_near(rates: Sequence[float], start: Sequence[float]) -> bool:
    return all(math.isclose(a, b, rel_tol=_UNMOVED) for a, b in zip(rates, start, strict=False))
