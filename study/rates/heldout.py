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
from study.dropout.maths import Masks, logit_of
from study.dropout.sampling import evaluating, forcing
from study.likelihoods.base import Likelihood
from study.rates.elbo import ElboRates


@dataclass(eq=False, kw_only=True)
class HeldoutRates(ElboRates):
    masks: ClassVar[Masks] = "bernoulli"  # The weights' steps need no gradient through the masks.
    batches: Callable[[int], Iterator[Any]]
    """Endless batches (x, y), less the given number of first ones."""
    nll: Callable[[Tensor, Any], Tensor]
    """Of stacked samples and their targets."""
    every: int
    samples: int
    bounds: tuple[float, float] = (0.0001, 0.7)
    in_one_batch: bool = False
    """Whether the samples can be drawn in one pass, as where the first axis holds the rows."""

    @classmethod
    def arguments(
        cls, settings: Settings, data: DataModule, likelihood: Likelihood[Any]
    ) -> dict[str, Any]:
        options = settings.heldout
        return super().arguments(settings, data, likelihood) | {
            "batches": partial(data.heldout_batches, int(options.rows)),
            "nll": lambda samples, y: likelihood.mean(likelihood.combined_nll(samples, y), y),
            "every": options.every,
            "samples": int(options.samples),
            "bounds": (options.low, options.high),
            "in_one_batch": True,
        }

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        super().on_train_start(trainer, module)
        self._batches = self.batches(math.ceil(self.steps / self.every))

    def update_rates(self, trainer: Trainer, module: LightningModule) -> None:
        if self.steps % self.every:
            return
        x, y = trainer.strategy.batch_to_device(next(self._batches))
        precision = trainer.precision_plugin.forward_context()
        with evaluating(module), forcing(module, "relaxed"), precision:
            if self.in_one_batch:
                samples = module(torch.cat([x] * self.samples)).unflatten(0, (self.samples, -1))
            else:
                samples = torch.stack([module(x) for _ in range(self.samples)])
            loss = self.nll(samples, y)
        gradients = torch.autograd.grad(loss, self.logits, materialize_grads=True)
        for logit, gradient in zip(self.logits, gradients, strict=True):
            logit.grad = trainer.strategy.reduce(gradient)
        super().update_rates(trainer, module)
        for logit in self.logits:
            logit.data.clamp_(*map(logit_of, self.bounds))
