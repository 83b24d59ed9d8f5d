"""One model's trained networks, whose predictions are pooled."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from datamodules.core.dataset import Input
from datamodules.core.seeding import Member
from study.core.specs import NetworkSpec
from study.dropout.maths import Masks
from study.models.stack import Stack, State
from study.tasks import task_for
from study.tasks.base import Prediction
from study.training.machine import choose_device
from study.training.networks import build_stack

Network = tuple[Member, Sequence[float], State]
"""Who it is, its starting rates and its kept weights."""


class Predictor:
    def __init__(self, spec: NetworkSpec, example: Input, networks: Sequence[Network]) -> None:
        self.device = choose_device(spec.settings.train.device)
        self.samples = int(spec.settings.test.samples)
        self.task = task_for(spec.info)
        self.stacks: list[Stack] = []
        for member, rates, state in networks:
            stack = build_stack(spec, example, [member], [rates])
            stack.restore([state])
            self.stacks.append(stack.to(self.device).eval())

    @contextmanager
    def test_masks(self) -> Iterator[None]:
        """The same masks each time, so that a prediction repeats."""
        with ExitStack() as streams:
            for stack in self.stacks:
                streams.enter_context(stack.noise_for("test masks"))
            yield

    @torch.no_grad()
    def predict(self, x: Tensor, masks: Masks) -> Prediction:
        x, passes = x.to(self.device), range(1 if masks == "off" else self.samples)
        prediction: Prediction = self.task.combine(s(x, masks) for _ in passes for s in self.stacks)
        return prediction
