"""Estimates a fit's time from a few timed steps."""

import time
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

import torch

from datamodules.core.seeding import Member
from study.core.specs import FitSpec, Given, Setup
from study.engines import ENGINES, engine_for, fitting
from study.engines.machine import choose_device

_LEAST_STEPS, _LEAST_SECONDS = 2, 0.15


class Estimate(NamedTuple):
    """Seconds."""

    training: float
    """Of one network, with its checks and its test."""
    preparation: float


class Stopwatch:
    """Leaves out the first step, which allocates memory and chooses kernels."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def __call__(self, steps: int) -> None:
        self.ends.append(_now())
        if len(self.ends) > _LEAST_STEPS and self.ends[-1] - self.ends[0] > _LEAST_SECONDS:
            raise TimeoutError

    @property
    def per_step(self) -> float:
        return (self.ends[-1] - self.ends[0]) / max(1, len(self.ends) - 1)


def estimate(setup: Setup, stack_size: int) -> Estimate:
    """Times the paper's objective, whose step costs more than `fixed` and less than held-out."""
    network = setup.network.with_settings({"validation.checks": 1})
    settings, info, code, loading = (
        setup.network.settings,
        network.info,
        network.code,
        network.loading(),
    )
    small = setup.dataset.sample(loading.batch_size)
    preparation = small.prepare(loading) * info.rows / small.info.rows
    rule, rate = "fixed" if code.method or code.as_is else "elbo", 0.0 if code.as_is else 0.1
    specs = [FitSpec(seed, rule, Given(rate)) for seed in range(stack_size)]
    with suppress(TimeoutError):
        fitting.fit(Setup(small, network), specs, on_step=(stopwatch := Stopwatch()))

    data = small.datamodule(Member(0), loading)
    sampler = import_module(ENGINES[engine_for(network, rule)]).load(
        network, data.input, Member(0), None
    )
    x, y = (part.to(choose_device(settings.train.device)) for part in next(data.val_dataloader()))
    with torch.no_grad():
        for _ in ("warm-up", "timed"):
            start = _now()
            sampler(x, "bernoulli")
        per_pass = (_now() - start) / len(x)

    # A step on whole frames costs more than one on crops, by their pixels.
    crop, whole = loading.transforms.crop, loading.transforms.full_frames
    steps = loading.steps * (1 + whole * (y[0].numel() / crop**2 - 1) if crop and whole < 1 else 1)
    checked = min(info.validation_rows, loading.validation_rows) * int(settings.validation.samples)
    passes = checked * settings.validation.checks + info.test_rows * (
        int(settings.test.samples) + 1
    )
    return Estimate(steps * stopwatch.per_step / stack_size + passes * per_pass, preparation)


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
