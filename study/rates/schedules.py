"""The default settings with which rates are learned, in the library and in a study alike."""

import math

ADAM_BETAS = (0.9, 0.99)
PEAK_LR = 0.1
"""The peak learning rate of the logits under the paper's objective."""
HELDOUT_LR_FACTOR = 4
"""The factor by which held-out steps are larger.

A logit may have ten units to travel, and must get there while the weights are still learning.
"""
CONSTANT_LR = 0.05
"""The learning rate of either rule where the training's length is unknown, so it cannot decay."""
WARMUP_SHARE = 0.02
_WARMUP_OF_UNKNOWN_LENGTH = 100


def warmup_factor(step: int, steps: int, share: float = WARMUP_SHARE) -> float:
    """Return a factor that rises linearly to 1 over the first `share` of the steps."""
    return min(1.0, (step + 1) / max(1.0, share * steps))


def cosine_factor(step: int, steps: int) -> float:
    """Return a factor that falls from 1 to 0 over the steps, and stays there."""
    return (1 + math.cos(math.pi * min(step, steps) / steps)) / 2


def rate_warmup_steps(steps: int | None) -> int:
    """Return the number of first steps in which a held-out rate may fall, but not rise.

    Any noise improves an untrained network's NLL, so its rates could rise until it never learns.
    """
    return _WARMUP_OF_UNKNOWN_LENGTH if steps is None else steps // 20
