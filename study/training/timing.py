"""Estimates a training's time from a few timed steps."""

import time
from dataclasses import replace
from typing import NamedTuple

import torch
from lightning.pytorch import Callback, Trainer

from datamodules.core.seeding import Member
from study.core.specs import Learning, Setup
from study.training.checks import History
from study.training.fitting import build_module, run_trainer
from study.training.machine import choose_device, training_state
from study.training.networks import layer_names

_LEAST_STEPS, _LEAST_SECONDS = 2, 0.15


class Estimate(NamedTuple):
    """Seconds."""

    training: float
    """Of one network, with its checks and its test."""
    preparation: float


class Stopwatch(Callback):
    """Leaves out the first step, which allocates memory and chooses kernels."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, trainer: Trainer, *_: object, **__: object) -> None:
        self.ends.append(_now())
        if len(self.ends) > _LEAST_STEPS and self.ends[-1] - self.ends[0] > _LEAST_SECONDS:
            trainer.should_stop = True

    @property
    def per_step(self) -> float:
        return (self.ends[-1] - self.ends[0]) / max(1, len(self.ends) - 1)


def estimate(setup: Setup, stack_size: int) -> Estimate:
    """Times the paper's objective, whose step costs more than `fixed` and less than held-out."""
    settings, info = setup.settings, setup.dataset.info
    loading = setup.loading()
    small = replace(setup, dataset=setup.dataset.sample(loading.batch_size))
    preparation = small.dataset.prepare(loading) * info.rows / small.dataset.info.rows
    learning: Learning = "fixed" if setup.own.method or setup.own.as_is else "elbo"
    rates = [0.0 if setup.own.as_is else 0.1] * len(layer_names(small))
    courses = [History(Member(seed), rates, loading.steps) for seed in range(stack_size)]

    with training_state():
        module, stopwatch = build_module(small, learning, courses), Stopwatch()
        run_trainer(module, [stopwatch])
        module.to(choose_device(settings.train.device)).eval()
        x, y = module.of_active(next(module.data.test_dataloader()))
        with torch.no_grad():
            for _ in ("warm-up", "timed"):
                start = _now()
                module.task.combine([module.stack(x, "bernoulli")]).nll(y.flatten(1))
            per_pass = (_now() - start) / x.shape[1]

    view = loading.view
    # A step on whole frames costs more than one on crops, by their pixels.
    growth = y[0, 0].numel() / view.crop**2 if view.crop and view.full_frames < 1 else 1
    steps = loading.steps * (1 + view.full_frames * (growth - 1))
    checked = min(info.validation_rows, loading.validation_rows) * int(settings.validation.samples)
    passes = checked * settings.validation.checks + info.test_rows * (
        int(settings.test.samples) + 1
    )
    return Estimate((steps * stopwatch.per_step + passes * per_pass) / stack_size, preparation)


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
