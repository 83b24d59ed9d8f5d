"""Fits a reference's estimator, and lets it predict as a network does."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from datamodules.core.datamodule import DataModule
from datamodules.core.descriptions import Input
from datamodules.core.seeding import Member
from study.core.specs import Estimator, NetworkSpec
from study.engines.checks import History, State


@dataclass(frozen=True)
class Fitted:
    estimator: Estimator
    state: State

    def __call__(self, x: Tensor, masks: object) -> Tensor:
        arrays = {name: values.numpy() for name, values in self.state.items()}
        outputs = self.estimator.outputs(arrays, x.cpu().numpy())
        return torch.tensor(outputs, dtype=torch.get_default_dtype(), device=x.device)

    def noise_for(self, purpose: str) -> AbstractContextManager[None]:
        return nullcontext()


def layer_names(spec: NetworkSpec, example: Input) -> tuple[str, ...]:
    return ()


def train(
    spec: NetworkSpec, data: DataModule, rule: str, histories: Sequence[History], *_: object
) -> tuple[str, None]:
    assert spec.estimator
    batches = ((x.numpy(), y.numpy()) for x, y in data.train_pass())
    arrays = spec.estimator.fit(batches, len(spec.info.classes))
    histories[0].state = {name: torch.tensor(values) for name, values in arrays.items()}
    return "estimator", None


def load(spec: NetworkSpec, example: Input, member: Member, state: State) -> Fitted:
    assert spec.estimator
    return Fitted(spec.estimator, state)
