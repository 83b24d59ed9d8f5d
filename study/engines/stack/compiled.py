"""An MlpStack that predicts and trains through mlp.c."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.core.transfer import CPU
from study.core.optimiser import ADAM_BETAS, ADAM_EPSILON, schedule
from study.core.specs import NetworkSpec
from study.dropout.maths import Masks
from study.engines.rate_settings import heldout_step, kl_factors, rate_lr
from study.engines.stack import library
from study.engines.stack.blocks import Block
from study.engines.stack.network import MlpStack
from study.engines.stack.noise import Noise, quantile_table
from study.engines.stack.step import TRAINING_MASKS
from study.likelihoods.gaussian import VARIANCE_FLOOR
from study.likelihoods.regression import least_variance
from study.likelihoods.student import LEAST_DOF
from study.models import periodic
from study.rates.prior import USUAL_RATE

# Above this many weights a member leaves the cache, and torch's threads pay off.
_MOST_WEIGHTS_WITH_THREADS = 100_000
_MOST_OUTPUTS = 1 << 18
"""The most output values of one call, so that many samples of many classes need little memory."""


def obstacle(widths: Sequence[int], device: torch.device) -> str | None:
    """Return the reason why the C step cannot, or should not, train members of this size here."""
    weights = sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths))
    if device != CPU or torch.get_default_dtype() != torch.float32:
        return "it is for CPUs and float32"
    if torch.get_num_threads() > 1 and weights > _MOST_WEIGHTS_WITH_THREADS:
        return f"above {_MOST_WEIGHTS_WITH_THREADS:,} weights, torch's threads are faster"
    loaded = library.load()
    return loaded if isinstance(loaded, str) else None


class CompiledMlpStack(MlpStack):
    """A stack whose passes without gradients run in C."""

    def forward(self, x: Tensor, masks: Masks) -> Tensor:
        if torch.is_grad_enabled():
            return super().forward(x, masks)
        return next(self.samples(x, masks, 1))

    def samples(self, x: Tensor, masks: Masks, count: int) -> Iterator[Tensor]:
        members, rows, _ = x.shape
        width = self.layout.widths[-1] + len(self.layout.free_outputs)
        together = max(1, _MOST_OUTPUTS // max(1, members * width * rows))
        batch = self.batches(x[:, None])
        for first in range(0, count, together):
            outputs = torch.empty(min(together, count - first), members, width, rows)
            self.call("predict", batch, library.MASKS[masks], len(outputs), outputs.data_ptr())
            yield from self.floored(outputs)

    def call(self, function: str, *arguments: Any) -> int:
        """Call a function of the library on this stack. Each returns 0 only if memory ran out."""
        assert isinstance(self.noise, Noise)
        layout = self.layout
        stack = library.Stack(
            members=len(self.members),
            layers=len(self.shapes),
            free_outputs=len(layout.free_outputs),
            silu={"relu": False, "silu": True}[layout.activation],  # C knows no others.
            inputs=layout.inputs,
            numbers=layout.numbers,
            frequencies=layout.frequencies,
            widths=self._widths.data_ptr(),
            weights=self.weights.data_ptr(),
            logits=self.logits.data_ptr(),
            streams=self.noise.states.ctypes.data,
            normal=quantile_table("normal", torch.float32, CPU).data_ptr(),
            temperature=self.temperature,
            turns=periodic.TURNS,
        )
        result: int = getattr(library.load(), function)(stack, *arguments)
        if not result:
            raise MemoryError("The network and batch do not fit in memory.")
        return result

    def batches(self, x: Tensor, y: Tensor | None = None) -> library.Batches:
        """Describe tensors of (members, batches, rows, ...) to C."""
        # C trusts these sizes and types, so they are checked here.
        assert (x.dtype, len(x)) == (torch.float32, len(self.members))
        assert x.shape[3] == self.layout.inputs
        x = x.contiguous()
        batches = library.Batches(rows=x.shape[2], count=x.shape[1], x=x.data_ptr())
        if y is not None:
            assert y.shape == x.shape[:3]
            y, field = y.contiguous(), {torch.float32: "values", torch.int64: "labels"}[y.dtype]
            setattr(batches, field, y.data_ptr())
        batches.tensors = x, y  # They must outlive the call.
        return batches

    @cached_property
    def _widths(self) -> Tensor:
        return torch.tensor(self.layout.widths).int()


class CompiledSteps:
    """The equivalent of `TorchSteps` as one call into C. Of Adam, only the state is here."""

    def __init__(self, stack: CompiledMlpStack, spec: NetworkSpec, rule: str, targets: int) -> None:
        settings, heldout = spec.settings, heldout_step(spec.settings)
        self.stack, self.train = stack, settings.train
        sizes = stack.call("padded_weight_count"), len(stack.shapes)
        self.moments = [torch.zeros(len(stack.members), 2, size) for size in sizes]
        grid = torch.zeros(len(stack.members)) if stack.grid is None else stack.grid
        self.floors = least_variance(grid)
        student = spec.likelihood == "student-t"
        kl_weight, length_scale = kl_factors(settings, rule)
        masks = TRAINING_MASKS[rule]
        if rule == "fixed" and not stack.logits.sigmoid().any():
            masks = "off"  # A search's trial at a rate of 0 gives the same without drawing.
        self.steps = library.Steps(
            masks=library.MASKS[masks],
            samples=heldout.samples,
            jackknife=heldout.jackknife,
            every=heldout.every,
            rate_warmup_steps=heldout.rate_warmup_steps,
            kl_scale=kl_weight / targets,
            length_scale=length_scale,
            frequency_precision=periodic.PRECISION,
            clip=self.train.clip or math.inf,
            lowest_logit=heldout.bounds[0],
            highest_logit=heldout.bounds[1],
            prior_weight=heldout.prior.weight,
            shrinkage=heldout.prior.shrinkage,
            usual_rate=USUAL_RATE,
            noise=library.Noise(student, LEAST_DOF, VARIANCE_FLOOR, spec.beta),
            weight_adam=library.Adam(float(self.train.lr), *ADAM_BETAS, ADAM_EPSILON, 0),
            logit_adam=library.Adam(rate_lr(settings, rule), *ADAM_BETAS, ADAM_EPSILON, 0),
        )

    def __call__(self, block: Block) -> Tensor:
        """Take the block's steps, and return each member's sum of losses."""
        steps, stack = self.steps, self.stack
        shares = np.array([schedule(self.train, step) for step in block.steps], np.float32)
        totals = torch.zeros(len(stack.members))
        heldout = stack.batches(*block.heldout) if block.heldout else None
        steps.shares, steps.losses = shares.ctypes.data, totals.data_ptr()
        steps.floors = self.floors.data_ptr()
        steps.logit_path = None if block.logits is None else block.logits.data_ptr()
        steps.weight_moments, steps.logit_moments = (part.data_ptr() for part in self.moments)
        stack.call("train", steps, stack.batches(*block.train), heldout)
        steps.weight_adam.step += len(block.steps)
        if heldout:
            steps.logit_adam.step += heldout.count
        elif steps.masks == library.MASKS["relaxed"]:
            steps.logit_adam.step += len(block.steps)
        return totals

    def keep(self, positions: Sequence[int]) -> None:
        """Keep only the members at these positions."""
        self.floors = self.floors[list(positions)]
        self.moments = [moments[list(positions)] for moments in self.moments]
