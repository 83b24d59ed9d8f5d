"""Signs that a result may not be the best that its method can do."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from study.methods import is_own, method_for
from study.store.runs import Run

COLLAPSED_BELOW = 0.001
OVERFIT_EARLY = "overfit-early"
_MOVING_LOGIT = 0.25  # A rate still moves if its logit changes by this: a quarter of a small rate.
_WANDERING = 0.1  # The held-out rule moves even a rate that hardly matters, by less than this.
_BOUND_MARGIN = 0.05  # A share of the search's range, on its logarithmic scale.


class Diagnostic(NamedTuple):
    """What was noticed about a run, and what the user can do about it."""

    finding: str
    advice: str


DIAGNOSTICS = {
    "p-collapsed": Diagnostic(
        f"by the last step, every rate had collapsed to 0 (below {COLLAPSED_BELOW})",
        "Only the choice of checkpoint then guards against overconfidence. For concrete, try "
        "concrete-heldout, wider layers or a larger kl_weight. If concrete-heldout collapses "
        "too, the data may need no dropout: compare with none.",
    ),
    "p-moving": Diagnostic(
        "a rate was still moving in the last quarter of training",
        "Try more train.steps or a higher train.rate_lr.",
    ),
    "best-step-last": Diagnostic(
        "the best validation step was the last one",
        "Training may have stopped too early. Try more train.steps.",
    ),
    OVERFIT_EARLY: Diagnostic(
        "without dropout the network was past its best within the first tenth of its steps",
        "The learning rate may be too high, and dropout would then only repair that. Try "
        "train.lr=auto.",
    ),
    "one-class": Diagnostic(
        "the test rows hold only one class, so there is no AUROC",
        "Use more rows, or another split.",
    ),
    "p-at-bound": Diagnostic(
        "the search's best rate lies at a bound of its range",
        "Try a lower search.low or a higher search.high. At the lower bound, compare with none.",
    ),
}


def diagnose(run: Run) -> list[str]:
    """Return the names of the `DIAGNOSTICS` that apply to a run."""
    fit, learns = run.chosen, run.arm.role == "learned"
    if fit.status != "ok" or fit.episodes or not fit.checks:
        return []
    last = fit.checks[-1]
    earlier = [check.rates for check in fit.checks if check.step <= 0.75 * last.step]
    min_change = _WANDERING if method_for(run.arm.method).rule == "heldout" else 0.0
    moved = _moved((earlier or [fit.start_rates])[-1], last.rates, min_change)
    metrics = [scores.metrics for scores in run.scores.values()]
    found = {
        "p-collapsed": learns and max(last.rates) < COLLAPSED_BELOW,
        # Its advice names settings that a user's own method does not read.
        "p-moving": learns and moved and not is_own(run.arm.method),
        "best-step-last": len(fit.checks) > 1 and fit.best.step == last.step,
        OVERFIT_EARLY: method_for(run.arm.method).rule == "off" and _overfit_early(run),
        "one-class": any("set_size_95" in m and "auroc" not in m for m in metrics),
        "p-at-bound": "search.low" in run.arm.settings and _at_bound(fit.start_rates, run),
    }
    return [name for name, applies in found.items() if applies]


def logit(p: float) -> float:
    """Return the log-odds of a rate. They are finite even if it has rounded to 0 or 1."""
    return math.log(max(p, 1e-300)) - math.log(max(1 - p, 1e-16))


def _moved(before: Sequence[float], after: Sequence[float], min_change: float) -> bool:
    return any(
        abs(logit(new) - logit(old)) > _MOVING_LOGIT
        and new >= COLLAPSED_BELOW
        and abs(new - old) > min_change
        for old, new in zip(before, after, strict=True)
    )


def _overfit_early(run: Run) -> bool:
    """Return whether the best validation came so early that the true best may have been missed.

    That does not count if the learning rate was itself chosen on the validation rows.
    """
    fit = run.chosen
    early = fit.best.step <= max(fit.checks[0].step, fit.steps / 10) and fit.best.step < fit.steps
    return early and not run.arm.tunes_learning_rate


def _at_bound(rates: Sequence[float], run: Run) -> bool:
    low, high = run.arm.settings["search.low"], run.arm.settings["search.high"]
    if not low:  # Nothing lies below 0.
        return max(rates) > (1 - _BOUND_MARGIN) * float(high)
    positions = (math.log(rate / low) / math.log(high / low) for rate in rates)
    return any(min(position, 1 - position) < _BOUND_MARGIN for position in positions)
