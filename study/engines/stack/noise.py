"""Uniform 16-bit draws for a stack's dropout masks, from one random stream for each member.

On a CPU, drawing noise with torch costs as much as a small network's matrix products. Here one
64-bit draw of NumPy's SFC64 serves four units, so a rate takes effect in steps of 1 / 65,536.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor

Distribution = Literal["logistic", "normal"]

_LEVELS = 1 << 16
_DRAWN_AHEAD = 1 << 18


class Noise:
    """Streams in the host's memory, which NumPy and the C step advance alike."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self.states = np.array([_initial_state(seed) for seed in seeds])
        """The four words of each stream's state, (members, 4)."""

    def draw(self, count: int) -> Tensor:
        """Return the next draws, (members, count)."""
        generator, words = np.random.SFC64(0), []
        full_state = generator.state
        for state in self.states:
            full_state["state"]["state"] = state
            generator.state = full_state
            words.append(generator.random_raw(math.ceil(count / 4)))
            state[:] = generator.state["state"]["state"]
        return torch.from_numpy(np.array(words).view(np.uint16))[:, :count]

    def keep(self, positions: Sequence[int]) -> None:
        """Keep only the members at these positions."""
        self.states = self.states[list(positions)]


class DeviceNoise:
    """Streams on a GPU, so that a training step there waits for no transfer.

    Each member needs a kernel of its own to draw, so it draws for many steps at once.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self._generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]
        self._device = device
        self._unused = torch.empty(len(seeds), 0, dtype=torch.int32, device=device)

    def draw(self, count: int) -> Tensor:
        """Return the next draws, (members, count)."""
        if self._unused.shape[1] < count:
            shape = len(self._generators), max(count, _DRAWN_AHEAD)
            self._unused = torch.empty(shape, dtype=torch.int32, device=self._device)
            for row, generator in zip(self._unused, self._generators, strict=True):
                row.random_(_LEVELS, generator=generator)
        drawn, self._unused = self._unused[:, :count], self._unused[:, count:]
        return drawn

    def keep(self, positions: Sequence[int]) -> None:
        """Keep only the members at these positions."""
        self._generators = [self._generators[position] for position in positions]
        self._unused = self._unused[list(positions)]


def bernoulli_keep(draws: Tensor, logit: Tensor) -> Tensor:
    """Return 1 with probability 1 - p, and else 0: the draws' relaxed mask at temperature 0."""
    return draws.to(logit.dtype).lt_((-logit).sigmoid() * _LEVELS - 0.5)


def quantiles(draws: Tensor, of: Distribution, dtype: torch.dtype) -> Tensor:
    """Turn uniform draws into those of a distribution, by a table, since formulas are slower."""
    table = quantile_table(of, dtype, draws.device)
    return table.index_select(0, draws.int().reshape(-1)).view(draws.shape)


@cache
def quantile_table(of: Distribution, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the distribution's quantile for each possible draw."""
    midpoints = (torch.arange(_LEVELS, dtype=torch.float64) + 0.5) / _LEVELS
    table: Tensor = {"logistic": torch.logit, "normal": torch.special.ndtri}[of](midpoints)
    return table.to(device, dtype)


def _initial_state(seed: int) -> np.ndarray:
    return np.random.SFC64(seed).state["state"]["state"]
