"""Periodic embeddings of numbers (Gorishniy et al. 2022), with learned frequencies.

A plain MLP is slow to learn a sharp response to one column, which a tree finds at once.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

TURNS = 2.0
"""Turns per standard deviation, for a weight of 1. So frequencies learn at twice the rate."""
PRECISION = 40.0
"""Of a weight's prior, at a length scale of 1. It keeps a frequency low unless the data insist."""

_START = 0.1  # The deviation of the first frequencies, in turns.


def initial_frequencies(numbers: int, each: int, seed: int) -> Tensor:
    draws = np.random.default_rng([seed, 1]).normal(0, _START / TURNS, (numbers, each))
    return torch.from_numpy(draws).to(torch.get_default_dtype())


def embed(x: Tensor, frequencies: Tensor) -> Tensor:
    """Adds sines and cosines of the first inputs.

    Shapes: (..., inputs, rows) and (..., numbers, each) give (..., inputs + 2 numbers each, rows).
    """
    numbers = x[..., : frequencies.shape[-2], None, :]
    angles = (2 * math.pi * TURNS * frequencies[..., None] * numbers).flatten(-3, -2)
    return torch.cat([x, angles.sin(), angles.cos()], dim=-2)


def frequency_kl(frequencies: Tensor, length_scale: float) -> Tensor:
    return PRECISION * length_scale**2 / 2 * frequencies.square().sum((-2, -1))


class Periodic(nn.Module):
    def __init__(self, frequencies: Tensor) -> None:
        super().__init__()
        self.frequencies = nn.Parameter(frequencies)

    def forward(self, x: Tensor) -> Tensor:
        return embed(x.T, self.frequencies).T
