"""Turns a table's values into a network's inputs, as fitted on training rows."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.core.columns import Column
from datamodules.core.scaling import Scaler
from datamodules.core.splits import Indices


class Encoder:
    """Maps a table's values (members, rows, columns) to inputs (members, rows, inputs).

    The inputs are the standardised numbers, then indicators of missing values, then one-hot
    categories. A missing number becomes the mean. A level that a member's training rows lack, or
    that is too rare to have an input, is all zeros.

    Args:
        columns: The table's features.
        state: The tensors that `fit` computed, which a saved model stores.
    """

    def __init__(self, columns: Sequence[Column], state: Mapping[str, Tensor]) -> None:
        self.columns, self.state = columns, dict(state)
        self.scaler = Scaler.of(state, "features")
        self.numbers = [i for i, column in enumerate(columns) if column.kind != "category"]
        self._with_missing = [i for i, column in enumerate(columns) if column.gaps]
        self._categories = [i for i, column in enumerate(columns) if column.kind == "category"]

    @classmethod
    def fit(
        cls,
        columns: Sequence[Column],
        values: NDArray[Any],
        rows: Indices,
        clip: float | None = None,
    ) -> Self:
        """Fit an encoder to each member's `rows` of the values, shaped (members, rows).

        With `clip`, standardised numbers are bent smoothly so as to stay within that bound.
        """
        state = Scaler.fit(values, rows).state("features")
        if clip:
            state["clip"] = torch.tensor(clip)
        for place, column in enumerate(columns):
            if column.kind == "category":
                slots = [_slots(values[row, place].astype(np.int64), column) for row in rows]
                state[f"slots.{place}"] = torch.from_numpy(np.stack(slots))
        return cls(columns, state)

    def __call__(self, values: Tensor) -> Tensor:
        scaled = self.scaler(values)
        if (clip := self.state.get("clip")) is not None:
            # Smooth clipping, x / sqrt(1 + (x / clip)^2), as in Holzmüller et al. (2024).
            scaled = scaled.clamp_(-1e6, 1e6).mul_((scaled / clip).square_().add_(1).rsqrt_())
        if not (self._with_missing or self._categories):
            return scaled.nan_to_num_()  # New rows may miss values, even if the study's did not.
        parts = [scaled[..., self.numbers].nan_to_num_(), values[..., self._with_missing].isnan()]
        for place in self._categories:
            slots = self.state[f"slots.{place}"].gather(1, values[..., place].long() + 1)
            parts.append(slots[..., None] == torch.arange(self.columns[place].inputs))
        return torch.cat([part.to(scaled.dtype) for part in parts], dim=2)


def _slots(codes: Indices, column: Column) -> Indices:
    """Return the index of the one-hot input for each code from -1 on, or -1 if it has none."""
    counts = np.bincount(codes, minlength=len(column.levels))
    commonest = np.argsort(-counts, kind="stable")[: min(column.inputs, np.count_nonzero(counts))]
    slots = np.full(len(counts) + 1, -1)
    slots[commonest + 1] = np.arange(len(commonest))
    return slots
