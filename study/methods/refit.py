"""Retraining on the training and validation rows, once a method has made its choices."""

from dataclasses import replace

from study.core.records import Fit
from study.core.specs import FitSpec, Given


def refit(spec: FitSpec, chosen: Fit, as_is: bool) -> FitSpec:
    """Follows the same schedule at the chosen rates, and stops at the chosen step."""
    spec = replace(spec, refit=True, to_beat=None)
    if not chosen.checks:  # An estimator has neither.
        return spec
    rates = chosen.best.rates
    rule = "fixed" if as_is or any(rates) else "off"
    return replace(spec, rule=rule, rates=Given(rates), last_step=chosen.best.step)
