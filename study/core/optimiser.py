"""The optimiser's settings, which both engines follow."""

from study.config.sections import Train
from study.rates import schedules

ADAM_BETAS, ADAM_EPSILON = schedules.ADAM_BETAS, 1e-8
RMSPROP_DECAY, RMSPROP_EPSILON = 0.9, 1e-3
"""The values in FC-DenseNet's code, which adds the square of this epsilon under the root."""


def schedule(train: Train, step: int) -> float:
    """Return the share of the peak learning rates at this step, counted from 0."""
    steps = int(train.steps)
    share = schedules.warmup_factor(step, steps, train.warmup)
    if train.schedule == "exponential":
        return share * train.decay ** (step // train.decay_steps)
    if train.schedule == "cosine":
        return share * schedules.cosine_factor(step, steps)
    return share
