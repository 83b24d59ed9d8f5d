"""Trains a user's LightningModule, with its own step and optimiser, on the study's batches.

A user names the module with `--model FILE.py:NAME`. It must implement:

- `forward(x)`, from inputs (rows, ...) to a logit per class, or to one output for a regression.
  Validations, tests and predictions call only this.
- `training_step(batch, batch_idx)`, where the batch is `(x, y)` and a regression's targets are
  standardised. The loss must not hold `kl_divergence`, since the study adds that term.
- `configure_optimizers()`.

Example:
    A regression that a study can train under every method::

        class Net(LightningModule):
            def __init__(self, in_features, out_features):
                super().__init__()
                self.layers = nn.Sequential(
                    nn.Linear(in_features, 64), nn.ReLU(), nn.Linear(64, out_features)
                )

            def forward(self, x):
                return self.layers(x)

            def training_step(self, batch, batch_idx):
                x, y = batch
                return nn.functional.mse_loss(self(x)[:, 0], y)

            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters(), lr=0.001)
"""

import math
from itertools import islice
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor
from torch.optim import Optimizer

from datamodules.core.datamodule import Batches, DataModule
from study.dropout.layers import dropout_layers
from study.dropout.maths import Masks
from study.dropout.modes import evaluating
from study.engines.checks import History
from study.engines.lightning.trial_trainer import target_form
from study.likelihoods import likelihood_for
from study.models.network import Network

USUAL_LR = 0.005
"""The `train.lr` at which a module has its own learning rates. Others scale them in proportion."""
_NOISE_BATCHES = 4


class OwnTraining(Callback):
    """A callback that gives a user's module seeded masks, `train.lr` and a fitted noise."""

    def __init__(self, network: Network, data: DataModule, history: History, masks: Masks) -> None:
        self.network, self.data, self.history, self.masks = network, data, history, masks
        self._steps = self._checks = 0
        self._has_checked_loss = False

    def loader(self, device: torch.device) -> Batches:
        """Return the training batches, divided into epochs since schedulers count those."""
        batches = math.ceil(self.data.train_rows.shape[-1] / self.data.loading.batch_size)
        epochs = math.ceil(self.data.loading.steps / batches)
        form = target_form(self.network.network, next(self.data.train_batches()), epochs, batches)
        stream = ((x.contiguous(), form(y)) for x, y in self.data.train_batches_on(device))
        return Batches(lambda: stream, batches)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        factor = float(self.network.spec.settings.train.lr) / USUAL_LR
        if factor != 1:
            for optimizer in trainer.optimizers:
                _scale_steps(optimizer, factor)
        # The module's own validation never runs, so plateau schedulers follow the study's.
        configs = trainer.lr_scheduler_configs
        self._plateaus: list[Any] = [each.scheduler for each in configs if each.reduce_on_plateau]
        configs[:] = [each for each in configs if not each.reduce_on_plateau]

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, index: int) -> None:
        torch.manual_seed(self.network.member.seed_for(f"training masks {self._steps}"))
        self._steps += 1
        for check in self.history.checks[self._checks :]:
            if check.loss is None:
                continue
            for scheduler in self._plateaus:
                scheduler.step(check.loss if scheduler.mode == "min" else -check.loss)
        self._checks = len(self.history.checks)

    def on_after_backward(self, trainer: Trainer, module: LightningModule) -> None:
        """Refuse a first loss that holds the KL term, before the study has added its own."""
        if self._has_checked_loss:
            return
        self._has_checked_loss = True
        if any(layer.has_kl_gradient for layer in dropout_layers(module).values()):
            raise ValueError(
                "its loss holds kl_divergence, which would count twice, since a study adds that "
                "term itself. Remove it from training_step."
            )

    def fit_noise(self) -> None:
        """Fit a regression's noise to the errors on training rows, under their dropout masks."""
        network = self.network
        if network.spec.info.classes:
            return
        device, likelihood = network.constant.device, likelihood_for(network.spec)
        batches = list(islice(self.data.train_pass(), _NOISE_BATCHES))
        with torch.no_grad(), evaluating(network), network.noise_for("noise masks"):
            raw = torch.cat([network.raw(x.to(device), self.masks) for x, _ in batches])
        y = torch.cat([y for _, y in batches]).to(device)
        self.history.further_passes += len(y)
        free = [each for each in (network.constant, network.dof) if each is not None]
        optimizer = torch.optim.LBFGS(free, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            nll = likelihood.nll(network.completed(raw), y).mean()
            # The pull keeps the degrees of freedom finite, and gives an unused noise a gradient.
            total = nll + 1e-4 * torch.stack([*free]).square().sum()
            total.backward()
            return total

        if raw.isfinite().all():
            optimizer.step(loss)


def _scale_steps(optimizer: Optimizer, factor: float) -> None:
    """Multiply the learning rates only during each step, so that a scheduler never sees it."""
    own: list[Any] = []

    def before(*_: object) -> None:
        own[:] = [group["lr"] for group in optimizer.param_groups]
        for group in optimizer.param_groups:
            group["lr"] = group["lr"] * factor

    def after(*_: object) -> None:
        for group, lr in zip(optimizer.param_groups, own, strict=True):
            group["lr"] = lr

    optimizer.register_step_pre_hook(before)
    optimizer.register_step_post_hook(after)
