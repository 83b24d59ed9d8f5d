"""Times a step of the study `camvid` on a GPU, against a plain script's with fixed dropout.

The target is that learned rates cost at most 1.15 times as much. The plain script has the same
network, optimiser, precision and GPU settings, and its one batch is on the GPU already. The study's
step includes reading and cropping its frames, which are generated, so nothing is downloaded.
"""

import statistics
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import torch
from torch import nn

from datamodules.builtin import shapes
from datamodules.core.descriptions import VOID
from datamodules.core.devices import cuda_fault
from datamodules.core.precision import autocast
from datamodules.core.seeding import Member
from study.config.budget import with_budget
from study.config.loading import load_study
from study.core.specs import FitSpec, Given, NetworkSpec, Setup
from study.engines import fitting
from study.engines.machine import gpu_tuning, tuned_gpu
from study.models.densenet import SHAPES, DenseNet

WARM_UP_STEPS = 12
TIMED_STEPS = 40
ROUNDS = 3
RATE = 0.2
METHODS = {"fixed": "fixed", "concrete": "elbo", "concrete-heldout": "heldout"}
OnStep = Callable[[int], None]


def plain_script(setup: Setup, on_step: OnStep) -> None:
    spec, device = setup.network, torch.device(setup.network.device)

    def with_dropout(layer: nn.Module) -> Any:
        return nn.Sequential(layer, nn.Dropout(RATE))

    network = DenseNet(SHAPES[spec.model], 3, spec.outputs, with_dropout)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for norm in (each for each in network.modules() if isinstance(each, nn.BatchNorm2d)):
        norm.track_running_stats = False  # As in the study.
    optimiser = torch.optim.RMSprop(network.parameters(), 1e-3, weight_decay=1e-4, foreach=True)
    setup.dataset.prepare(spec.loading())
    x, y = next(setup.dataset.datamodule(Member(0), spec.loading()).train_batches())
    x, y = x.to(device), y.to(device)
    with tuned_gpu(gpu_tuning(spec)) if x.is_cuda else nullcontext():
        for step in range(1, WARM_UP_STEPS + TIMED_STEPS + 1):
            optimiser.zero_grad()
            with autocast(device, spec.mixed):
                loss = nn.functional.cross_entropy(network(x), y, ignore_index=VOID)
            loss.backward()
            optimiser.step()
            on_step(step)


def study(setup: Setup, rule: str, on_step: OnStep) -> None:
    fitting.fit(setup, [FitSpec(0, rule, Given(RATE))], on_step=on_step)


def timed(train: Callable[[OnStep], None], device: str) -> float:
    """Return the seconds of a step. The host waits for the GPU only at the two ends."""
    times = []

    def on_step(step: int) -> None:
        if step in (WARM_UP_STEPS, WARM_UP_STEPS + TIMED_STEPS):
            if device == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter())
        if len(times) == 2:
            raise TimeoutError

    with suppress(TimeoutError):
        train(on_step)
    return (times[1] - times[0]) / TIMED_STEPS


def seconds_per_step(device: str, model: str, *overrides: str) -> dict[str, float]:
    scenes = shapes.load()
    config = load_study("camvid", [f"train.device={device}", *overrides])
    setup = Setup(scenes, NetworkSpec(scenes.info, model, with_budget(config, scenes.info)))
    trainings = {"plain script": partial(plain_script, setup)}
    trainings |= {name: partial(study, setup, rule) for name, rule in METHODS.items()}
    return {name: timed(train, device) for name, train in trainings.items()}


def main() -> None:
    if fault := cuda_fault():
        sys.exit(f"Nothing was timed, since {fault}.")
    rounds = [seconds_per_step("cuda", "densenet103", "images.size=480,360") for _ in range(ROUNDS)]
    print(f"| {torch.cuda.get_device_name()} | ms per step | Against the plain script |")
    print("| :-- | --: | --: |")
    for name in rounds[0]:
        seconds = statistics.median(each[name] for each in rounds)
        ratio = statistics.median(each[name] / each["plain script"] for each in rounds)
        print(f"| {name} | {1000 * seconds:.1f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
