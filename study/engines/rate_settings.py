"""Turns a study's settings into those of its rate rules, for both engines."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from study.config.schema import Settings
from study.dropout.maths import logit_bounds
from study.rates.heldout import HeldoutStep
from study.rates.prior import RatePrior
from study.rates.schedules import HELDOUT_LR_FACTOR, rate_warmup_steps


def heldout_step(settings: Settings) -> HeldoutStep:
    """Return the options of one step of the held-out rule."""
    options, warmup = settings.heldout, rate_warmup_steps(int(settings.train.steps))
    bounds = logit_bounds(options.low, options.high)
    prior = RatePrior(options.prior_weight, options.shrinkage)
    return HeldoutStep(int(options.samples), options.every, bounds, warmup, prior)


def rate_lr(settings: Settings, rule: str) -> float:
    """Return the peak learning rate of the logits under this rule."""
    if rule == "heldout":
        return settings.train.rate_lr * HELDOUT_LR_FACTOR
    return settings.train.rate_lr


def kl_factors(settings: Settings, rule: str) -> tuple[float, float]:
    """Return the weight of the whole KL term, and the length scale to compute it with.

    The weight penalty grows with the square of the length scale. So a larger weight with a shorter
    length scale strengthens the entropy term, and leaves the weight penalty as it is.
    """
    entropy_weight = float(settings.kl.entropy_weight) if rule == "elbo" else 1.0
    return settings.kl_weight * entropy_weight, settings.length_scale / math.sqrt(entropy_weight)


def scheduled_logits(rule: str, settings: Settings, rates: Tensor, steps: Sequence[int]) -> Tensor:
    """Map rates (..., layers) to their logits after each of these steps, (..., steps, layers).

    Steps count from 0, so the logits after step -1 are those of the first step.
    """
    steps_done = rates.new_tensor(steps)[:, None] + 1
    shares = _SCHEDULES[rule](settings, steps_done)
    return (rates.unsqueeze(-2) * shares).logit().clamp(min=-1000)


def scheduled_start(rule: str, settings: Settings, rates: Sequence[float]) -> list[float] | None:
    """Return the rates of a scheduled rule's first step, or None for another rule."""
    if rule not in _SCHEDULES:
        return None
    share = float(_SCHEDULES[rule](settings, torch.tensor(0)))
    return [rate * share for rate in rates]


def _annealed(settings: Settings, steps_done: Tensor) -> Tensor:
    """Return a share that falls in a straight line, and reaches 0 with the last step."""
    return 1 - steps_done / int(settings.train.steps)


def _late(settings: Settings, steps_done: Tensor) -> Tensor:
    """Return 0 until the share `late.start` of the steps has passed, and then 1.

    A validation that falls on that very step still sees 0, since its weights know no dropout.
    """
    return steps_done > math.ceil(settings.late.start * int(settings.train.steps))


_SCHEDULES = {"annealed": _annealed, "late": _late}
"""Each scheduled rule's function from the steps done to the share of the given rates.

It takes the settings and a tensor of step counts, and returns a tensor of the same shape. Both
engines and the C step follow it.
"""
