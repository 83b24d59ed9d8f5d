"""An MlpStack that predicts and trains through mlp.c."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from datamodules.core.datamodule import Batch
from study.core.optimiser import ADAM_BETAS, ADAM_EPSILON
from study.core.specs import NetworkSpec
from study.dropout.maths import Masks, logit_of
from study.engines.stack import library
from study.engines.stack.network import MlpStack
from study.engines.stack.noise import logistic_table
from study.engines.stack.step import TRAINING_MASKS
from study.likelihoods.gaussian import VARIANCE_FLOOR

# Above this many weights a member leaves the cache, and torch's threads pay off.
_MOST_WEIGHTS_WITH_THREADS = 100_000


def obstacle(widths: Sequence[int], device: torch.device) -> str | None:
    """Why the C step cannot, or should not, train members of this size here."""
    weights = sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths))
    if device.type != "cpu" or torch.get_default_dtype() != torch.float32:
        return "it is for CPUs and float32"
    if torch.get_num_threads() > 1 and weights > _MOST_WEIGHTS_WITH_THREADS:
        return f"above {_MOST_WEIGHTS_WITH_THREADS:,} weights, torch's threads are faster"
    loaded = library.load()
    return loaded if isinstance(loaded, str) else None


class CompiledMlpStack(MlpStack):
    def forward(self, x: Tensor, masks: Masks) -> Tensor:
        if torch.is_grad_enabled():
            return super().forward(x, masks)
        outputs = torch.empty(len(x), self.shapes[-1][0] + self.sizes[-1], x.shape[1])
        self.call("predict", self.batch(x), library.MASKS[masks], outputs.data_ptr())
        return outputs

    def call(self, function: str, *arguments: Any) -> None:
        stack = library.Stack(
            members=len(self.members),
            layers=len(self.shapes),
            free_outputs=self.sizes[-1],
            silu={"relu": False, "silu": True}[self.activation],
            widths=self._widths.data_ptr(),
            weights=self.weights.data_ptr(),
            logits=self.logits.data_ptr(),
            streams=self.noise.addresses.data_ptr(),
            logistic=logistic_table(torch.float32, torch.device("cpu")).data_ptr(),
            temperature=self.temperature,
        )
        if not getattr(library.load(), function)(stack, *arguments):
            raise MemoryError("The network and batch do not fit in memory.")

    def batch(self, x: Tensor, y: Tensor | None = None) -> library.Batch:
        # C trusts these sizes and types, so they are checked here.
        assert (x.dtype, len(x)) == (torch.float32, len(self.members))
        assert x.shape[2] == self.shapes[0][1]
        x = x.contiguous()
        batch = library.Batch(rows=x.shape[1], x=x.data_ptr())
        if y is not None:
            assert y.shape == x.shape[:2]
            y = y.contiguous()
            setattr(batch, {torch.float32: "values", torch.int64: "labels"}[y.dtype], y.data_ptr())
        batch.tensors = x, y  # They must outlive the call.
        return batch

    @cached_property
    def _widths(self) -> Tensor:
        return torch.tensor([self.shapes[0][1], *(rows for rows, _ in self.shapes)]).int()


class CompiledStep:
    """`TorchStep` as one call into C. Adam is part of that call, so only its state is kept here."""

    def __init__(self, stack: Any, spec: NetworkSpec, rule: str, targets: int) -> None:
        self.stack, self.train, settings = stack, spec.settings.train, spec.settings
        self.moments = [torch.zeros(len(p), 2, p.shape[1]) for p in (stack.weights, stack.logits)]
        adam = library.Adam(0.0, *ADAM_BETAS, ADAM_EPSILON, 0)
        self.step = library.Step(
            masks=library.MASKS[TRAINING_MASKS[rule]],
            samples=settings.heldout.samples,
            kl_scale=settings.kl_weight / targets,
            length_scale=settings.length_scale,
            variance_floor=VARIANCE_FLOOR,
            clip=settings.train.clip or math.inf,
            lowest_logit=logit_of(settings.heldout.low),
            highest_logit=logit_of(settings.heldout.high),
            weight_adam=adam,
            logit_adam=adam,
        )

    def __call__(self, batch: Batch, heldout: Batch | None, share: float) -> None:
        step, stack = self.step, self.stack
        step.weight_adam.lr, step.logit_adam.lr = share * self.train.lr, share * self.train.rate_lr
        step.weight_adam.step += 1
        step.logit_adam.step += step.masks == library.MASKS["relaxed"] or heldout is not None
        step.weight_moments, step.logit_moments = (moments.data_ptr() for moments in self.moments)
        stack.call("train_step", step, stack.batch(*batch), heldout and stack.batch(*heldout))

    def keep(self, positions: Sequence[int]) -> None:
        self.moments = [moments[list(positions)] for moments in self.moments]
