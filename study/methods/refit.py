"""Retraining on the training and validation rows, once a method has made its choices."""

from study.core.records import Outcome
from study.core.specs import Given, Learning, Training
from study.methods.base import Procedure


def refit(chosen: Outcome, seed: int, own_masks: bool) -> Procedure:
    """Follows the same schedule at the chosen rates, and stops at the chosen step.

    With `own_masks`, the network samples masks even though its rates are 0.
    """
    if chosen.status != "ok":
        return chosen
    rates = tuple(chosen.fits[0].best.rates)
    steps = tuple(fit.best.step for fit in chosen.fits)
    learning: Learning = "fixed" if own_masks or any(rates) else "off"
    return (yield Training(seed, learning, Given(rates), len(steps), refit_steps=steps))
