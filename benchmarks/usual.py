"""The baseline: the script that a competent user would write with Lightning, Optuna and MLflow.

It does the harness's work with the harness's default recipe, and nothing more. It has no progress
bar, no logging per step and no checkpoint files, and it uses fused Adam. tests/test_usual.py holds
its training to the harness's.
"""

import copy
import math
from itertools import pairwise
from typing import Any

import optuna
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import MLFlowLogger
from torch import Tensor, nn
from torch.distributions import StudentT
from torch.utils.data import DataLoader, TensorDataset

from datamodules.tables.table import Table
from study.config.schema import Settings

Loader = DataLoader[tuple[Tensor, ...]]
LOWEST_RATE = 0.0001 / 3
"""The lower end of the range that the harness searches."""


class UsualModule(LightningModule):
    """An MLP with periodic embeddings, Student-t noise and one fixed dropout rate."""

    def __init__(self, inputs: int, p: float, settings: Settings, rows: int) -> None:
        super().__init__()
        self.settings = settings
        self.decay, self.keep = settings.length_scale**2 / (2 * rows), 1 - p
        frequencies = int(settings.model.frequencies)
        self.frequencies = nn.Parameter(0.05 * torch.randn(inputs, frequencies))
        self.dof = nn.Parameter(torch.tensor(2.0))
        activation = {"relu": nn.ReLU, "silu": nn.SiLU}[settings.model.activation]
        widths = [inputs * (1 + 2 * frequencies), *map(int, settings.model.hidden), 2]
        layers: list[nn.Module] = []
        for fan_in, fan_out in pairwise(widths):
            layers += [activation(), nn.Dropout(p), nn.Linear(fan_in, fan_out)]
        self.network = nn.Sequential(*layers[1:])  # No activation precedes the first layer.
        self.matrices = [layer.weight for layer in layers if isinstance(layer, nn.Linear)]
        self.best_nll, self.best_state = math.inf, self.state_dict()

    def forward(self, x: Tensor) -> Any:
        angles = (4 * math.pi * x[..., None] * self.frequencies).flatten(-2)
        mean, raw = self.network(torch.cat([x, angles.sin(), angles.cos()], -1)).unbind(-1)
        return StudentT(3 + self.dof.exp(), mean, (raw.exp() + 1e-6).sqrt(), validate_args=False)

    def mc_nll(self, batch: list[Tensor], samples: int) -> Tensor:
        """Return the mean NLL of a mixture of this many dropout samples."""
        self.network.train()
        densities: Tensor = self(batch[0].expand(samples, -1, -1)).log_prob(batch[1])
        return (math.log(samples) - densities.logsumexp(0)).mean()

    def training_step(self, batch: list[Tensor]) -> Tensor:
        penalty = sum(matrix.square().sum() for matrix in self.matrices) / self.keep
        penalty += 40 * self.frequencies.square().sum()
        noise = self(batch[0])
        scale = noise.scale.detach()
        weights = scale * (scale**-2).sum() / (1 / scale).sum()
        loss: Tensor = self.decay * penalty - (weights * noise.log_prob(batch[1])).mean()
        return loss

    def validation_step(self, batch: list[Tensor]) -> None:
        nll = self.mc_nll(batch, int(self.settings.validation.samples))
        self.log("validation_nll", nll)
        if nll < self.best_nll:
            self.best_nll, self.best_state = nll.item(), copy.deepcopy(self.state_dict())

    def configure_optimizers(self) -> Any:
        train = self.settings.train
        adam = torch.optim.Adam(self.parameters(), float(train.lr), betas=(0.9, 0.99), fused=True)
        steps, warmup = int(train.steps), max(1.0, train.warmup * int(train.steps))

        def share(step: int) -> float:
            return min(1.0, (step + 1) / warmup) * (1 + math.cos(math.pi * step / steps)) / 2

        schedule = torch.optim.lr_scheduler.LambdaLR(adam, share)
        return {"optimizer": adam, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def loaders(table: Table, seed: int, settings: Settings) -> tuple[Loader, Loader, Loader]:
    """Return the training, validation and test loaders of the harness's split for this seed."""
    parts = [rows[0] for rows in table.split(len(table.targets), [seed])]
    x, y = (
        torch.tensor((values - values[parts[0]].mean(0)) / values[parts[0]].std(0)).float()
        for values in (table.features, table.targets)
    )
    x = x / (1 + (x / 3) ** 2).sqrt()
    parts[1] = parts[1][: int(settings.validation.rows)]
    train, validation, test = (TensorDataset(x[rows], y[rows]) for rows in parts)
    return (
        DataLoader(train, int(settings.train.batch_size), shuffle=True, drop_last=True),
        DataLoader(validation, len(validation)),
        DataLoader(test, len(test)),
    )


def trainer(settings: Settings, logger: MLFlowLogger | None, *callbacks: Callback) -> Trainer:
    steps = int(settings.train.steps)
    return Trainer(
        accelerator="cpu",
        max_steps=steps,
        val_check_interval=steps // settings.validation.checks,
        check_val_every_n_epoch=None,
        num_sanity_val_steps=0,
        gradient_clip_val=settings.train.clip,
        logger=logger or False,
        callbacks=list(callbacks),
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def search(table: Table, seed: int, settings: Settings, tracking_uri: str) -> float:
    """Search one seed's rate without pruning. Return the winner's test NLL in the target's units.

    As in the harness, the first trial has the rate `search.first`, and the second has no dropout.
    """
    train, validation, test = loaders(table, seed, settings)
    modules = []

    def objective(trial: optuna.Trial) -> float:
        p = trial.suggest_float("p", LOWEST_RATE, settings.search.high, log=True)
        if trial.number == 1:
            p = 0.0  # A logarithmic range cannot hold it, so Optuna is told of a tiny rate.
        torch.manual_seed(seed)
        module = UsualModule(table.info.inputs, p, settings, table.info.train_rows)
        logger = MLFlowLogger("usual", tracking_uri=tracking_uri)
        logger.log_hyperparams({"p": p, "seed": seed})
        trainer(settings, logger).fit(module, train, validation)
        modules.append(module)
        return module.best_nll

    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=settings.search.startup)
    study = optuna.create_study(sampler=sampler)
    study.enqueue_trial({"p": settings.search.first})
    study.enqueue_trial({"p": 1.5 * LOWEST_RATE})
    study.optimize(objective, n_trials=settings.search.trials)
    winner = modules[study.best_trial.number]
    winner.load_state_dict(winner.best_state)
    with torch.no_grad():
        nll = winner.mc_nll(next(iter(test)), int(settings.test.samples)).item()
    _, targets = table.training_rows(seed)
    return nll + math.log(targets.std())
