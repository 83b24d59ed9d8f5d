"""The optimiser's settings, which both engines follow."""

import math

from study.config.schema import Train

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.99), 1e-8
RMSPROP_DECAY, RMSPROP_EPSILON = 0.9, 1e-3
"""Those of FC-DenseNet's code, which adds the square of this epsilon under the root."""


def schedule(train: Train, step: int) -> float:
    """The share of the peak learning rates at this step, counted from 0."""
    steps = int(train.steps)
    share = min(1.0, (step + 1) / max(1.0, train.warmup * steps))
    if train.schedule == "exponential":
        return share * train.decay ** (step // train.decay_steps)
    cosine = (1 + math.cos(math.pi * step / steps)) / 2
    return share * cosine if train.schedule == "cosine" else share
