"""Rates learned from validation batches, on the NLL of several samples' combined prediction."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from datamodules.core.datamodule import DataModule
from study.config.schema import Settings
from study.dropout.maths import Masks
from study.dropout.sampling import evaluating, forcing
from study.likelihoods.base import Likelihood
from study.rates.elbo import ElboRates
from study.rates.fixed import loss_scale
from study.rates.stepping import HeldoutStep


@dataclass(eq=False, kw_only=True)
class HeldoutRates(ElboRates):
    masks: ClassVar[Masks] = "bernoulli"  # The weights' steps need no gradient through the masks.
    batches: Callable[[int], Iterator[Any]]
    """Endless batches (x, y), less the given number of first ones."""
    nll: Callable[[Tensor, Any], Tensor]
    """Of stacked samples and their targets."""
    step: HeldoutStep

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
        }

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        super().on_train_start(trainer, module)
        self._batches = self.batches(math.ceil(self.steps / self.step.every))

    def update_rates(self, trainer: Trainer, module: LightningModule) -> None:
        if self.steps % self.step.every:
            return
        batch = trainer.strategy.batch_to_device(next(self._batches))
        with evaluating(module):
            gradients = self._gradients(trainer, module, batch)
        for logit, gradient in zip(self.logits, trainer.strategy.reduce(gradients), strict=True):
            logit.grad = gradient.to(logit.dtype)
        with self.step.stepping(self.logits, self.steps):
            super().update_rates(trainer, module)

    def outputs(self, module: LightningModule, batch: Any, count: int) -> Tensor:
        """(count, rows, outputs, ...), under the masks that are being forced."""
        network = module if self.network is None else self.network
        return torch.unflatten(network(torch.cat([batch[0]] * count)), 0, (count, -1))

    def loss(self, samples: Tensor, batch: Any) -> Tensor:
        return self.nll(samples, batch[1])

    def __getstate__(self) -> dict[str, Any]:
        """Less a generator, and the module's methods that Lightning lends to its callbacks."""
        return {k: v for k, v in vars(self).items() if k not in ("_batches", "log", "log_dict")}

    def _gradients(self, trainer: Trainer, module: LightningModule, batch: Any) -> Tensor:
        with trainer.precision_plugin.forward_context():
            parts = self._samples(module, batch)
            leaves = [part.detach().requires_grad_() for part in parts.values()]
            loss = self.step.loss(lambda samples: self.loss(samples, batch), torch.cat(leaves))
        scale, gradients = loss_scale(trainer), []
        slopes = torch.autograd.grad(loss * scale, leaves)
        for (masks, part), slope in zip(parts.items(), slopes, strict=True):
            with forcing(module, masks):  # Activation checkpointing runs the pass again.
                gradients.append(torch.stack(_backward(module, part, slope, self.logits)))
        return torch.stack(gradients).sum(0) / scale

    def _samples(self, module: LightningModule, batch: Any) -> dict[Masks, Tensor]:
        def draw(masks: Masks, count: int) -> Tensor:
            with forcing(module, masks):
                return self.outputs(module, batch, count)

        if self.step.noise == "relaxed":
            return {"relaxed": draw("relaxed", self.step.samples)}
        pairs, device = self.step.samples // 2, module.device
        others = [] if device.type == "cpu" else [device]
        with torch.random.fork_rng(others, device_type=device.type):  # So both draw the same noise.
            first = draw("gaussian", pairs)
        return {"gaussian": first, "mirrored": draw("mirrored", pairs)}


def _backward(
    module: nn.Module, output: Tensor, slope: Tensor, logits: list[Tensor]
) -> list[Tensor]:
    """The logits' gradients. Those that the weights hold for their own step stay as they are."""
    if not _reenters(output):
        return list(torch.autograd.grad(output, logits, slope, materialize_grads=True))
    held = {parameter: parameter.grad for parameter in module.parameters()}
    module.zero_grad()
    output.backward(slope)
    found = [torch.zeros_like(logit) if logit.grad is None else logit.grad for logit in logits]
    for parameter, gradient in held.items():
        parameter.grad = gradient
    return found


def _reenters(output: Tensor) -> bool:
    """Whether it passed a reentrant checkpoint, which allows only a whole backward pass."""
    seen, waiting = set(), [output.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return any(node.name() == "CheckpointFunctionBackward" for node in seen)
