"""Rates learned from validation batches, on the NLL of several samples' combined prediction."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from datamodules.core.datamodule import DataModule
from study.config.schema import Settings
from study.dropout.maths import Masks
from study.dropout.sampling import evaluating, forcing
from study.likelihoods.base import Likelihood
from study.rates.elbo import ElboRates
from study.rates.stepping import HeldoutStep


@dataclass(eq=False, kw_only=True)
class HeldoutRates(ElboRates):
    masks: ClassVar[Masks] = "bernoulli"  # The weights' steps need no gradient through the masks.
    batches: Callable[[int], Iterator[Any]]
    """Endless batches (x, y), less the given number of first ones."""
    nll: Callable[[Tensor, Any], Tensor]
    """Of stacked samples and their targets."""
    step: HeldoutStep
    in_one_batch: bool = False
    """Whether the samples can be drawn in one pass, as where the first axis holds the rows."""

    @classmethod
    def arguments(
        cls, settings: Settings, data: DataModule, likelihood: Likelihood[Any]
    ) -> dict[str, Any]:
        step = HeldoutStep.of(settings)
        return super().arguments(settings, data, likelihood) | {
            "batches": partial(data.heldout_batches, int(settings.heldout.rows)),
            "nll": lambda samples, y: likelihood.mean(likelihood.combined_nll(samples, y), y),
            "step": step,
            "lr": step.lr,
            "in_one_batch": True,
        }

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        super().on_train_start(trainer, module)
        self._batches = self.batches(math.ceil(self.steps / self.step.every))

    def update_rates(self, trainer: Trainer, module: LightningModule) -> None:
        if self.steps % self.step.every:
            return
        x, y = trainer.strategy.batch_to_device(next(self._batches))
        with evaluating(module), trainer.precision_plugin.forward_context():
            loss = self.step.loss(lambda samples: self.nll(samples, y), self._samples(module, x))
        gradients = torch.autograd.grad(loss, self.logits, materialize_grads=True)
        for logit, gradient in zip(self.logits, gradients, strict=True):
            logit.grad = trainer.strategy.reduce(gradient)
        with self.step.stepping(self.logits, self.steps):
            super().update_rates(trainer, module)

    def _samples(self, module: LightningModule, x: Any) -> Tensor:
        def draw(masks: Masks, count: int) -> Tensor:
            with forcing(module, masks):
                if not self.in_one_batch:
                    return torch.stack([module(x) for _ in range(count)])
                return torch.unflatten(module(torch.cat([x] * count)), 0, (count, -1))

        if self.step.noise == "relaxed":
            return draw("relaxed", self.step.samples)
        pairs, device = self.step.samples // 2, module.device
        others = [] if device.type == "cpu" else [device]
        with torch.random.fork_rng(others, device_type=device.type):  # So both draw the same noise.
            first = draw("gaussian", pairs)
        return torch.cat([first, draw("mirrored", pairs)])
