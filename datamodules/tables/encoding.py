"""Turns a table's values into a network's inputs and targets, as fitted on training rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.core.columns import Column
from datamodules.core.splits import Indices


@dataclass(frozen=True)
class Scaler:
    """Per member, a mean and a scale that broadcast over a batch."""

    mean: Tensor
    scale: Tensor

    @classmethod
    def fit(cls, values: NDArray[Any], rows: Indices) -> Self:
        """Standardise by each member's own `rows`, less the gaps. A constant is only centred."""
        means, scales = [], []
        for own in rows:
            part: Any = values[own].astype(np.float64, copy=False)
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


class Encoder:
    """Maps values (members, rows, columns) to inputs: numbers, marks of gaps, then categories.

    A gap becomes the mean. A level that a member's training rows lack, or that is too rare to have
    an input, is all zeros.
    """

    def __init__(self, columns: Sequence[Column], state: Mapping[str, Tensor]) -> None:
        self.columns, self.state = columns, dict(state)
        self.scaler = Scaler.of(state, "features")
        self._numbers = [i for i, column in enumerate(columns) if column.kind != "category"]
        self._gaps = [i for i, column in enumerate(columns) if column.gaps]
        self._categories = [i for i, column in enumerate(columns) if column.kind == "category"]

    @classmethod
    def fit(cls, columns: Sequence[Column], values: NDArray[Any], rows: Indices) -> Self:
        state = Scaler.fit(values, rows).state("features")
        for place, column in enumerate(columns):
            if column.kind == "category":
                slots = [_slots(values[own, place].astype(np.int64), column) for own in rows]
                state[f"slots.{place}"] = torch.from_numpy(np.stack(slots))
        return cls(columns, state)

    def __call__(self, values: Tensor) -> Tensor:
        scaled = self.scaler(values)
        if not (self._gaps or self._categories):
            return scaled
        parts = [scaled[..., self._numbers].nan_to_num_(), values[..., self._gaps].isnan()]
        for place in self._categories:
            slots = self.state[f"slots.{place}"].gather(1, values[..., place].long() + 1)
            parts.append(slots[..., None] == torch.arange(self.columns[place].inputs))
        return torch.cat([part.to(scaled.dtype) for part in parts], dim=2)


def _slots(codes: Indices, column: Column) -> Indices:
    """For the codes from -1 on, the input that stands for each, or -1 for none."""
    counts = np.bincount(codes, minlength=len(column.levels))
    commonest = np.argsort(-counts, kind="stable")[: min(column.inputs, np.count_nonzero(counts))]
    slots = np.full(len(counts) + 1, -1)
    slots[commonest + 1] = np.arange(len(commonest))
    return slots
