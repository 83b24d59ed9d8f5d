"""The formulas of Gal, Hron and Kendall (2017), in terms of the logit of p.

Single layers and stacks of networks share them.
"""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import softplus

Masks = Literal["off", "bernoulli", "relaxed", "gaussian", "mirrored"]
"""The kinds of mask. All are scaled by the probability of keeping a unit, as torch's are.

- `off` draws none.
- `bernoulli` is ordinary dropout.
- `relaxed` is the paper's differentiable stand-in for it.
- `gaussian` has a Bernoulli mask's mean and variance, and `mirrored` is that with negated noise.
"""

NO_DROPOUT = 1e-6
"""The rate at which a learned rate stops on its way to 0.

The stack engine drops nothing below 1 / 131,072.
"""

LOGIT_OF_ZERO = -1000.0
"""The logit of a rate of exactly 0. It is finite, so that the entropy is 0 and not NaN."""

LARGEST_LOGIT = 16.0
"""The cap on logits. It holds 1 - p above 1e-7, where float32 can no longer tell p from 1."""


def logit_of(p: float) -> float:
    return math.log(p / (1 - p))


def logit_bounds(low: float, high: float) -> tuple[float, float]:
    """Return the logits of two rates. A lower bound of 0 becomes `NO_DROPOUT`."""
    return logit_of(low or min(NO_DROPOUT, high)), logit_of(high)


def inverse_keep(logit: Tensor) -> Tensor:
    """Return 1 / (1 - p), which stays finite for any logit."""
    return 1 + logit.clamp(max=LARGEST_LOGIT).exp()


def relaxed_keep(logit: Tensor, logistic_noise: Tensor, temperature: float) -> Tensor:
    """Return 1 - z, where z is the Concrete relaxation of "this unit is dropped"."""
    return torch.add(logit / -temperature, logistic_noise, alpha=-1 / temperature).sigmoid_()


def gaussian_mask(logit: Tensor, normal_noise: Tensor) -> Tensor:
    """Return a mask of mean 1 and variance p / (1 - p).

    Every element has a gradient by the logit, whereas most elements of a relaxed mask have almost
    none.
    """
    return 1 + (logit.clamp(max=LARGEST_LOGIT) / 2).exp() * normal_noise


def bernoulli_entropy(logit: Tensor) -> Tensor:
    """Return H(p) in nats, without taking the logarithm of a rounded p."""
    return logit.sigmoid() * softplus(-logit) + (-logit).sigmoid() * softplus(logit)


def layer_kl(
    squared_norm: Tensor, logit: Tensor, features: Tensor | int, length_scale: float
) -> Tensor:
    """Return one layer's KL term, l^2 |W|^2 / (2 (1 - p)) - K H(p), element by element."""
    penalty = length_scale**2 / 2 * squared_norm * inverse_keep(logit)
    return penalty - features * bernoulli_entropy(logit)


def widened(tensor: Tensor) -> Tensor:
    """Cast to at least float32, since half precision is too coarse for small rates and sums."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
