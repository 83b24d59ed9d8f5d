"""Standardises features and targets, and measures the grid that discrete targets lie on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.core.splits import Indices

_WIDEST_STEP = 1.5
"""The widest grid step, in standard deviations. Half a step is a floor on the predicted noise, and
a wider floor would be no better than knowing nothing."""


@dataclass(frozen=True)
class Scaler:
    """A mean and a scale for each member, which broadcast over a batch (members, rows, ...)."""

    mean: Tensor
    scale: Tensor

    @classmethod
    def fit(cls, values: NDArray[Any], rows: Indices) -> Self:
        """Fit to each member's `rows` of the values, ignoring NaN. A constant is only centred."""
        means, scales = [], []
        for member_rows in rows:
            part: Any = values[member_rows].astype(np.float64, copy=False)
            if np.isnan(part).any():
                part = np.ma.masked_invalid(part)
            varies = np.ma.filled(part.max(0) > part.min(0), False)
            means.append(np.ma.filled(part.mean(0, keepdims=True), 0.0))
            scales.append(np.where(varies, np.ma.filled(part.std(0, keepdims=True), 1.0), 1.0))
        return cls(torch.from_numpy(np.stack(means)), torch.from_numpy(np.stack(scales)))

    @classmethod
    def of(cls, state: Mapping[str, Tensor], prefix: str) -> Self:
        """Return the scaler that `state` holds under this prefix."""
        return cls(state[f"{prefix}.mean"], state[f"{prefix}.scale"])

    def state(self, prefix: str) -> dict[str, Tensor]:
        """Return the mean and the scale under names with this prefix, for saving."""
        return {f"{prefix}.mean": self.mean, f"{prefix}.scale": self.scale}

    def __call__(self, values: Tensor) -> Tensor:
        # The cast comes last, since float32 would lose small differences between large values.
        return (values - self.mean).div_(self.scale).to(torch.get_default_dtype())


def grid_step(targets: NDArray[Any]) -> float:
    """Return the usual spacing of the targets if most are tied, as ratings are, and otherwise 0."""
    values, counts = np.unique(targets.astype(np.float64), return_counts=True)
    tied = values[counts > 1]
    if len(tied) < 2 or 2 * counts[counts > 1].sum() <= len(targets):
        return 0.0
    distances = np.diff(tied, prepend=-np.inf, append=np.inf)
    to_nearest = np.minimum(distances[:-1], distances[1:])
    return float(min(np.median(to_nearest), _WIDEST_STEP * targets.std()))
