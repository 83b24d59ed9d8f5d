"""Dropout masks for a stack, from one random stream per member.

Drawing noise with torch costs as much as a small network's matrix products. Here one 64-bit draw
of NumPy's SFC64 serves four units, so a rate takes effect in steps of 1 / 65,536.
"""

from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor

Distribution = Literal["logistic", "normal"]

_LEVELS = 1 << 16


class Noise:
    def __init__(self, seeds: Sequence[int]) -> None:
        self._streams = [np.random.SFC64(seed) for seed in seeds]
        self.addresses = torch.tensor([s.ctypes.state_address for s in self._streams])
        """Of the streams' states, which compiled code steps itself."""

    def draw(self, count: int) -> Tensor:
        """Uniform 16-bit integers, (members, count)."""
        words = np.array([stream.random_raw(-(-count // 4)) for stream in self._streams])
        return torch.from_numpy(words.view(np.uint16))[:, :count]

    def keep(self, positions: Sequence[int]) -> None:
        self._streams = [self._streams[position] for position in positions]
        self.addresses = self.addresses[list(positions)]


def bernoulli_keep(draws: Tensor, logit: Tensor) -> Tensor:
    """1 with probability 1 - p, else 0: the relaxed mask of the same draws at temperature 0."""
    return draws.to(logit.dtype).lt_((-logit).sigmoid() * _LEVELS - 0.5)


def quantiles(draws: Tensor, of: Distribution, dtype: torch.dtype) -> Tensor:
    """One for each draw, looked up because the formulas are slower."""
    table = quantile_table(of, dtype, draws.device)
    return table.index_select(0, draws.int().view(-1)).view(draws.shape)


@cache
def quantile_table(of: Distribution, dtype: torch.dtype, device: torch.device) -> Tensor:
    midpoints = (torch.arange(_LEVELS, dtype=torch.float64) + 0.5) / _LEVELS
    table: Tensor = {"logistic": torch.logit, "normal": torch.special.ndtri}[of](midpoints)
    return table.to(device, dtype)
