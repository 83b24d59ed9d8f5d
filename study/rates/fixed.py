"""Rates that stay where they start, and what every rule does: add the KL term's gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

from datamodules.core.datamodule import DataModule
from study.config.schema import Settings
from study.dropout.layers import dropout_layers, kl_divergence
from study.dropout.maths import Masks
from study.likelihoods.base import Likelihood


@dataclass(eq=False, kw_only=True)
class RateRule(Callback):
    """For a module whose loss is a mean NLL. Its optimiser never gets a gradient for a rate."""

    masks: ClassVar[Masks] = "bernoulli"
    """Those that the weights train under."""
    length_scale: float
    targets: int | None
    """N."""
    kl_weight: float = 1.0
    kl: Callable[[Any, float], Tensor] = kl_divergence
    start_rates: Sequence[float] = ()
    steps: int = 0

    @classmethod
    def arguments(
        cls, settings: Settings, data: DataModule, likelihood: Likelihood[Any]
    ) -> dict[str, Any]:
        """Its fields' values in a study."""
        shared = {"length_scale": settings.length_scale, "kl_weight": settings.kl_weight}
        return shared | {"targets": data.train_targets}

    def update_rates(self, trainer: Trainer, module: LightningModule) -> None:
        """Called before each step of the weights, when the logits hold the loss's gradient."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        layers = dropout_layers(module).values()
        self.logits = [layer.logit for layer in layers if isinstance(layer.logit, nn.Parameter)]
        for layer in layers:
            if isinstance(layer.logit, nn.Parameter) or self.masks == "off":
                layer.training_masks = self.masks

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, index: int) -> None:
        self._due = True  # Once per batch, however many optimisers there are.

    def on_before_optimizer_step(self, trainer: Trainer, module: LightningModule, _: Any) -> None:
        if self._due:
            assert self.targets
            with torch.enable_grad():
                penalty = self.kl(module, self.length_scale) * (self.kl_weight / self.targets)
                if penalty.requires_grad:
                    penalty.backward()
                self.update_rates(trainer, module)
            for logit in self.logits:
                logit.grad = None  # An optimiser skips a parameter that has no gradient.
            self.steps, self._due = self.steps + 1, False


class NoDropout(RateRule):
    masks = "off"
