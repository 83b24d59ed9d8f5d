"""What Gaussian and Student-t noise share in training: a floor, and weights on the rows."""

import torch
from torch import Tensor

from study.likelihoods.gaussian import variance_of


def least_variance(grid: Tensor) -> Tensor:
    """Return the least noise variance for targets on a grid of this step, which may be 0.

    A narrower density could put spikes on the grid, and lower the NLL without knowing more.
    """
    return (grid / 2).square()


def with_floor(outputs: Tensor, grid: Tensor) -> Tensor:
    """Add `least_variance` to the variance of outputs (rows, outputs, ...)."""
    mean, raw, rest = outputs.tensor_split([1, 2], dim=1)
    return torch.cat([mean, raw.logaddexp(least_variance(grid).log()), rest], dim=1)


def beta_weights(outputs: Tensor, beta: float) -> Tensor:
    """Return each row's weight in the beta-NLL (Seitzer et al. 2022): its variance to the beta.

    The NLL alone can explain a hard row away as noise, and then neglects its mean. The weights
    only move attention between rows: the batch's total precision stays, so the prior gains nothing.
    """
    variances = variance_of(outputs[:, 1].detach())
    weights = variances**beta
    return weights * (1 / variances).sum(-1, True) / (weights / variances).sum(-1, True)
