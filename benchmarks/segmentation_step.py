"""Shows where a step of `camvid-cpu` spends its time, by changing one thing at a time.

It needs CamVid.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from torch._dynamo.utils import counters

from datamodules.builtin import camvid
from datamodules.core.downloads import data_directory
from datamodules.core.precision import has_bfloat16
from study.config.budget import with_budget
from study.config.loading import load_study
from study.core.specs import FitSpec, Given, NetworkSpec, Setup
from study.engines import fitting
from study.engines.machine import describe
from study.models.dilated import DilatedDenseNet

ROUNDS = 7
WARM_UP_STEPS = 3
TIMED_STEPS = 8
FORWARD = DilatedDenseNet.forward
_load = cache(camvid.load)


def seconds_per_step(rule: str, *overrides: str) -> float:
    images = _load(data_directory())
    settings = with_budget(load_study("camvid-cpu", ["train.device=cpu", *overrides]), images.info)
    setup = Setup(images, NetworkSpec(images.info, "densenet-dilated", settings))
    ends = []

    def on_step(step: int) -> None:
        ends.append(time.perf_counter())
        if step > WARM_UP_STEPS + TIMED_STEPS:
            raise TimeoutError

    rate = 0.0 if rule == "off" else 0.2
    with suppress(TimeoutError):
        fitting.fit(setup, [FitSpec(0, rule, Given(rate))], on_step=on_step)
    return float(np.median(np.diff(ends[WARM_UP_STEPS:])))


def channels_first() -> float:
    with (
        patch.object(torch, "channels_last", torch.contiguous_format),
        patch.object(DilatedDenseNet, "forward", lambda self, x: FORWARD(self, x.contiguous())),
    ):
        return seconds_per_step("elbo")


def compiled() -> float:
    with patch.object(DilatedDenseNet, "forward", torch.compile(FORWARD)):
        return seconds_per_step("elbo")


def main() -> None:
    torch.set_num_threads(1)
    timings: dict[str, Callable[[], float]] = {
        "as it is": partial(seconds_per_step, "elbo"),
        "a fixed rate's masks": partial(seconds_per_step, "fixed"),
        "no masks": partial(seconds_per_step, "off"),
        "no jitter": partial(seconds_per_step, "elbo", "images.zoom=1", "images.brightness=1"),
        "Adam": partial(seconds_per_step, "elbo", "train.optimiser=adam"),
        "float32": partial(seconds_per_step, "elbo", "train.precision=float32"),
        "channels first": channels_first,
        "torch.compile": compiled,
    }
    # In shuffled turns, since a virtual machine's speed drifts by more than most of these changes.
    orders = np.random.default_rng(0).permuted([list(timings)] * ROUNDS, axis=1)
    rounds = pd.DataFrame({name: timings[name]() for name in order} for order in orders)
    usual = rounds.pop("as it is")
    hardware = describe(torch.device("cpu"), has_bfloat16("cpu"))
    print(f"A step of concrete: {1000 * usual.median():.0f} ms on {hardware}")
    print(rounds.div(usual, axis=0).agg(["median", "min", "max"]).T.round(2).to_string())
    print(f"torch.compile made {counters['stats']['unique_graphs']} graphs.")


if __name__ == "__main__":
    main()
