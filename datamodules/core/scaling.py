"""Standardisation, as fitted on training rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.core.splits import Indices


@dataclass(frozen=True)
class Scaler:
    """Per member, a mean and a scale that broadcast over a batch."""

    mean: Tensor
    scale: Tensor

    @classmethod
    def fit(cls, values: NDArray[Any], rows: Indices) -> Self:
        """Standardise by each member's `rows`, less the gaps. A constant is only centred."""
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
        return cls(state[f"{prefix}.mean"], state[f"{prefix}.scale"])

    def state(self, prefix: str) -> dict[str, Tensor]:
        return {f"{prefix}.mean": self.mean, f"{prefix}.scale": self.scale}

    def __call__(self, values: Tensor) -> Tensor:
        # Narrowed last: float32 would lose small differences between large values.
        return (values - self.mean).div_(self.scale).to(torch.get_default_dtype())


def grid_step(targets: NDArray[Any]) -> float:
    """The usual distance between tied values if most targets are tied, as ratings are; else 0.

    It is at most 1.5 deviations, or a floor of half of it would be as wide as knowing nothing.
    """
    values, counts = np.unique(targets.astype(np.float64), return_counts=True)
    tied = values[counts > 1]
    if len(tied) < 2 or 2 * counts[counts > 1].sum() <= len(targets):
        return 0.0
    gaps = np.diff(tied, prepend=-np.inf, append=np.inf)
    return float(min(np.median(np.minimum(gaps[:-1], gaps[1:])), 1.5 * targets.std()))
