"""Periodic embeddings of numbers (Gorishniy et al. 2022), with learned frequencies.

A plain MLP is slow to learn a sharp response to one column, which a tree finds at once.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

TURNS = 2.0
"""The turns per standard deviation at a weight of 1. Frequencies thus learn twice as fast."""
PRECISION = 40.0
"""The precision of a frequency's prior at a length scale of 1, which keeps frequencies low."""

_START = 0.1  # The deviation of the first frequencies, in turns.


def initial_frequencies(numbers: int, each: int, seed: int) -> Tensor:
    """Draw `each` small frequencies for each numeric input, (numbers, each)."""
    draws = np.random.default_rng([seed, 1]).normal(0, _START / TURNS, (numbers, each))
    return torch.from_numpy(draws).to(torch.get_default_dtype())


def embed(x: Tensor, frequencies: Tensor) -> Tensor:
    """Append the sines and cosines of the first inputs, which are the numeric ones.

    Args:
        x: The inputs, (..., inputs, rows).
        frequencies: The frequencies of each numeric input, (..., numbers, each).

    Returns:
        A tensor (..., inputs + 2 * numbers * each, rows).
    """
    numbers = x[..., : frequencies.shape[-2], None, :]
    angles = (2 * math.pi * TURNS * frequencies[..., None] * numbers).flatten(-3, -2)
    return torch.cat([x, angles.sin(), angles.cos()], dim=-2)


def frequency_kl(frequencies: Tensor, length_scale: float) -> Tensor:
    """Return the frequencies' part of the KL term, which is a weight penalty."""
    return PRECISION * length_scale**2 / 2 * frequencies.square().sum((-2, -1))


class Periodic(nn.Module):
    """The periodic embedding as a module, for inputs (rows, inputs)."""

    def __init__(self, frequencies: Tensor) -> None:
        super().__init__()
        self.frequencies = nn.Parameter(frequencies)

    def forward(self, x: Tensor) -> Tensor:
        return embed(x.T, self.frequencies).T
