"""The Lightning callback of each rate rule. Learned rates use `LearnRates`, as a user's do.

Each name in `study.core.rules.RULES` is a function here, which is given a `Training` and returns a
callback. The callback sets the layers' masks and rates, and adds the KL term's gradient.
`GivenRates` does all that for rates that are not learned.

Example:
    A rule whose rates depend on the step alone needs its schedule in
    `study/engines/rate_settings.py`, and then only this::

        def late(training: Training) -> Callback:
            return _scheduled(training, "late")
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

from datamodules.core.datamodule import Batch, DataModule
from study.adapters.lightning import LearnRates
from study.core.optimiser import schedule
from study.dropout.kl import weight_decays
from study.dropout.layers import dropout_layers
from study.dropout.maths import Masks
from study.engines.rate_settings import kl_factors, rate_lr, scheduled_logits
from study.likelihoods import likelihood_for
from study.models.network import Network
from study.rates.gradients import add_penalty_gradient


@dataclass
class Training:
    """The training that a rule's function builds its callback for."""

    network: Network
    data: DataModule
    start_rates: Sequence[float]
    """The rate that the method gave for each of `network.layers`."""
    step: int = 0
    """The number of steps done so far. It starts above 0 if the training resumes."""

    def kl(self, length_scale: float) -> Tensor:
        """Return the KL term times `kl_weight`, not yet divided by the number of targets."""
        return self.network.kl(length_scale) * self.network.spec.settings.kl_weight


def off(training: Training) -> Callback:
    """Train without dropout."""
    return GivenRates(training, "off")


def fixed(training: Training) -> Callback:
    """Train with Bernoulli masks at constant rates."""
    return GivenRates(training, "bernoulli")


def annealed(training: Training) -> Callback:
    """Lower the rates in a straight line, to 0 at the last step."""
    return _scheduled(training, "annealed")


def late(training: Training) -> Callback:
    """Train without dropout until `late.start`, and then at the given rates."""
    return _scheduled(training, "late")


def elbo(training: Training) -> Callback:
    """Learn the rates by the paper's objective, on training batches with relaxed masks."""
    settings = training.network.spec.settings
    weight, length_scale = kl_factors(settings, "elbo")

    def kl(*_: object) -> Tensor:
        shown = None
        if settings.kl.count == "elements":
            shown = training.data.shown_share(training.step)
        return training.network.kl(length_scale, shown) * weight

    return LearnRates(kl=kl, **_shared_options(training, "elbo"))


def heldout(training: Training) -> Callback:
    """Learn the rates on validation batches, while the weights train with Bernoulli masks."""
    network, options = training.network, training.network.spec.settings.heldout
    likelihood = likelihood_for(network.spec)
    return LearnRates(
        heldout=_HeldoutBatches(training),
        forward=lambda _, batch: network(batch[0]),
        nll=lambda samples, y: likelihood.mean(likelihood.combined_nll(samples, y), y),
        kl=lambda _, length_scale: training.kl(length_scale),
        every=options.every,
        samples=int(options.samples),
        bounds=(options.low, options.high),
        prior_weight=options.prior_weight,
        shrinkage=options.shrinkage,
        repeat_rows=True,
        **_shared_options(training, "heldout"),
    )


def _scheduled(training: Training, rule: str) -> Callback:
    rates = torch.tensor(training.start_rates, dtype=torch.float64)
    path = partial(scheduled_logits, rule, training.network.spec.settings, rates)
    return GivenRates(training, "bernoulli", lambda step: path([step])[0])


def _shared_options(training: Training, rule: str) -> dict[str, Any]:
    settings = training.network.spec.settings
    return {
        "length_scale": settings.length_scale,
        "targets": training.data.train_targets,
        "steps": int(settings.train.steps),
        "lr": rate_lr(settings, rule),
        "schedule": partial(schedule, settings.train),
    }


@dataclass
class _HeldoutBatches:
    """An endless stream of validation batches, which a resumed training continues where it was."""

    training: Training

    def __iter__(self) -> Iterator[Batch]:
        options = self.training.network.spec.settings.heldout
        used = math.ceil(self.training.step / options.every)
        device = self.training.network.constant.device
        return self.training.data.heldout_batches_on(device, int(options.rows), used)


@dataclass(eq=False)
class GivenRates(Callback):
    """A callback for rates that are not learned. It sets them, and adds the KL term's gradient."""

    training: Training
    masks: Masks
    path: Callable[[int], Tensor] | None = None
    """A function from a step to the logits after it. Without it, the rates stay constant."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        leaders = self.training.network.layers.values()
        self._moving = {layer for layer in leaders if layer.logit.requires_grad}
        for layer in self._moving:
            layer.logit.requires_grad_(False)
        self._layers = list(dropout_layers(module).values())
        for layer in self._layers:
            layer.known_rate = layer.rate
            if isinstance(layer.logit, nn.Parameter) or self.masks == "off":
                layer.training_masks = self.masks
        if self.path is not None:
            self._move_rates(self.path(self.training.step - 1))

    def on_train_batch_start(self, *_: Any) -> None:
        self._is_due = True  # Once per batch, however many optimisers there are.

    def on_before_optimizer_step(self, *_: Any) -> None:
        if not self._is_due:
            return
        self._is_due = False
        training = self.training
        if self.path is None and training.network.is_large_built_in:
            self._decay_weights()
            return
        with torch.enable_grad():
            length_scale = training.network.spec.settings.length_scale
            penalty = training.kl(length_scale) * (1 / training.data.train_targets)
            add_penalty_gradient(penalty, training.network)
        if self.path is not None:
            self._move_rates(self.path(training.step))

    @torch.no_grad()
    def _decay_weights(self) -> None:
        """Add the KL term's gradient as the weight decay that it is at constant rates.

        That takes two operations for all layers, where autograd would take several for each.
        """
        weights, decays = self._decays
        gradients: list[Any] = [weight.grad for weight in weights]
        torch._foreach_add_(gradients, torch._foreach_mul(weights, decays))

    @cached_property
    def _decays(self) -> tuple[list[Tensor], list[float]]:
        network = self.training.network
        settings = network.spec.settings
        share = settings.kl_weight / self.training.data.train_targets
        decays = weight_decays(network, settings.length_scale)
        return list(decays), [share * decay for decay in decays.values()]

    def _move_rates(self, logits: Tensor) -> None:
        """Set each rate that is not frozen. The logits are on the CPU, so no GPU is waited for."""
        leaders = self.training.network.layers.values()
        rates = logits.sigmoid().tolist()
        for layer, logit, rate in zip(leaders, logits.tolist(), rates, strict=True):
            if layer in self._moving:
                layer.logit.data.fill_(logit)
                layer.known_rate = rate
        for layer in self._layers:
            layer.known_rate = (layer.leader or layer).known_rate
