"""The engine of reference methods: it fits an estimator, and lets it predict as a network does."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.core.datamodule import Batch, DataModule
from datamodules.core.descriptions import Input
from datamodules.core.seeding import Member
from study.core.specs import Estimator, Holdout, NetworkSpec
from study.engines.checks import History, State


@dataclass(frozen=True)
class Fitted:
    """A fitted estimator with the interface of a network. It has no dropout, and ignores masks."""

    estimator: Estimator
    state: State

    def __call__(self, x: Tensor, masks: object) -> Tensor:
        arrays = {name: values.numpy() for name, values in self.state.items()}
        outputs = self.estimator.outputs(arrays, x.cpu().numpy())
        return torch.tensor(outputs, dtype=torch.get_default_dtype(), device=x.device)

    def noise_for(self, purpose: str) -> AbstractContextManager[None]:
        return nullcontext()


def layer_names(spec: NetworkSpec, example: Input) -> tuple[str, ...]:
    """Return no names, since an estimator has no rates."""
    return ()


def train(
    spec: NetworkSpec, data: DataModule, rule: str, histories: Sequence[History], *_: object
) -> tuple[str, None]:
    """Fit the estimator, and leave its arrays in the state of the only history."""
    assert spec.estimator
    holdout = _holdout(data) if spec.estimator_validates else None
    arrays = spec.estimator.fit(_as_arrays(data.train_pass()), len(spec.info.classes), holdout)
    histories[0].state = {name: torch.tensor(values) for name, values in arrays.items()}
    return "estimator", None


def load(spec: NetworkSpec, example: Input, member: Member, state: State) -> Fitted:
    """Return the estimator with this fitted state."""
    assert spec.estimator
    return Fitted(spec.estimator, state)


def _holdout(data: DataModule) -> Holdout:
    rows = data.train_rows
    if data.loading.refit:  # The validation rows have been appended.
        appended = data.heldout_rows.shape[-1] + data.calibration_rows.shape[-1]
        rows = rows[..., :-appended]
    return Holdout(_as_arrays(data.in_order(rows)), _as_arrays(data.val_dataloader()))


def _as_arrays(batches: Iterable[Batch]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    return ((x.numpy(), y.numpy()) for x, y in batches)
