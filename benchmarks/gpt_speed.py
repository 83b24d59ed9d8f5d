"""Times the GPT of the study `language` in a plain Lightning script, and under each rate rule.

All take the same steps and one validation, in the same precision, on one thread. They take turns,
and each figure is the median of its rounds. Arguments are settings, such as model.width=128.

With `--against COMMIT`, the study's trainings take turns with those of that commit instead, each in
its own process. `--against` alone takes the last release.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.paths import ROOT
from benchmarks.release import RELEASE, check_out, timer_in
from datamodules.builtin.text import shakespeare
from datamodules.core.downloads import data_directory
from datamodules.core.precision import has_bfloat16
from study.config.budget import with_budget
from study.config.loading import load_study
from study.config.schema import Settings
from study.core.specs import FitSpec, Given, NetworkSpec, Setup
from study.engines.fitting import fit
from study.engines.machine import describe, silence_lightning, training_state
from study.models.gpt import Gpt

STEPS = 40
ROUNDS = 5
RATE = 0.1
METHODS = {"fixed": "fixed", "concrete": "elbo", "concrete-heldout": "heldout"}
BRIEF = (
    f"train.steps={STEPS}",
    "train.device=cpu",
    "validation.checks=1",
    "validation.samples=1",
    "validation.rows=32",
)

TIMER = f"""
import sys, torch
from benchmarks.gpt_speed import *

torch.set_num_threads(1)
text = shakespeare(data_directory(None))
settings = with_budget(load_study("language", sys.argv[1:]), text.info, "gpt")
work = Setup(text, NetworkSpec(text.info, "gpt", settings))
for rule in sys.stdin:
    print(seconds_of(lambda: fit(work, [FitSpec(0, rule.strip(), Given({RATE}))])), flush=True)
"""
"""A program that runs in either commit's checkout, with that commit's version of this file."""


class PlainModule(LightningModule):
    def __init__(self, settings: Settings, classes: int) -> None:
        super().__init__()
        model, self.lr = settings.model, float(settings.train.lr)
        self.network = Gpt(classes, model.context, model.width, model.depth, model.heads, RATE)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        (windows,) = batch
        return cross_entropy(self.network(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())

    def validation_step(self, batch: list[Tensor]) -> Tensor:
        return self.training_step(batch)

    def configure_optimizers(self) -> Any:
        return torch.optim.AdamW(self.parameters(), self.lr, fused=True)

    def configure_gradient_clipping(self, *_: Any, **__: Any) -> None:
        """Clip here, since Lightning refuses to clip for a fused optimiser in mixed precision."""
        if self.trainer.gradient_clip_val:
            torch.nn.utils.clip_grad_norm_(self.parameters(), self.trainer.gradient_clip_val)


def is_mixed(work: Setup) -> bool:
    """Return whether the study trains in bfloat16 on this CPU. The plain script then does too."""
    return work.network.mixed and has_bfloat16("cpu")


def plain(work: Setup, tokens: Tensor) -> None:
    settings = work.network.settings
    windows, size = tokens.unfold(0, settings.model.context + 1, 1), int(settings.train.batch_size)
    train = DataLoader(TensorDataset(windows), size, shuffle=True)
    validation = DataLoader(TensorDataset(windows[:size]), size)
    trainer = Trainer(
        accelerator="cpu",
        precision="bf16-mixed" if is_mixed(work) else "32-true",
        max_steps=STEPS,
        val_check_interval=STEPS,
        gradient_clip_val=settings.train.clip,
        barebones=True,
    )
    trainer.fit(PlainModule(settings, work.network.outputs), train, validation)


def seconds_of(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def measure(overrides: list[str]) -> None:
    torch.set_num_threads(1)
    text = shakespeare(data_directory(None))
    study = load_study("language", [*BRIEF, *overrides])
    work = Setup(text, NetworkSpec(text.info, "gpt", with_budget(study, text.info, "gpt")))
    tokens = torch.tensor([text.info.classes.index(each) for each in text.text[:20_000]])
    contenders: dict[str, Callable[[], object]] = {"plain script": partial(plain, work, tokens)}
    for method, rule in METHODS.items():
        contenders[method] = partial(fit, work, [FitSpec(0, rule, Given(RATE))])
    with training_state(), silence_lightning():
        rounds = [{n: seconds_of(run) for n, run in contenders.items()} for _ in range(1 + ROUNDS)]
    del rounds[0]  # It pays for first uses.
    seconds = {name: statistics.median(each[name] for each in rounds) for name in contenders}

    print(describe(torch.device("cpu"), is_mixed(work)))
    print(f"{'':18}{'ms/step':>8}{'x plain':>9}{'x fixed':>9}")
    for name, taken in seconds.items():
        ratios = (taken / seconds[other] for other in ("plain script", "fixed"))
        print(f"{name:18}{1e3 * taken / STEPS:8.1f}" + "".join(f"{r:9.2f}" for r in ratios))


def compare(commit: str, overrides: list[str]) -> None:
    print(f"| Training | ms per step at {commit} | Now | Ratio |\n| :-- | --: | --: | --: |")
    with TemporaryDirectory() as folder, ExitStack() as processes:
        timers = [
            processes.enter_context(timer_in(checkout, ["-c", TIMER, *BRIEF, *overrides]))
            for checkout in (check_out(commit, Path(folder)), ROOT)
        ]
        for method, rule in METHODS.items():
            pairs = [[timer(rule) for timer in timers] for _ in range(1 + ROUNDS)]
            before, now = 1e3 * np.median(pairs[1:], axis=0) / STEPS
            print(f"| {method} | {before:.1f} | {now:.1f} | {now / before:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--against", nargs="?", const=RELEASE, metavar="COMMIT")
    options = parser.parse_args()
    if options.against:
        compare(options.against, options.settings)
    else:
        measure(options.settings)


if __name__ == "__main__":
    main()
