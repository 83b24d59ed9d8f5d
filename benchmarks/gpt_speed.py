"""A training of the study `language`'s GPT: a plain Lightning script, fixed rates and learned ones.

All take the same steps and one validation, in the same precision, on one thread. They take turns,
and each figure is the median of its rounds. Arguments are settings, such as model.width=128.

With `--against COMMIT`, that commit's copy of this benchmark and this one run in turns, each in its
own process, and their quickest times are compared. `--against` alone takes the last release.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.release import RELEASE, ROOT, check_out, environment_for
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

STEPS, ROUNDS, P = 40, 5, 0.1
TURNS = 2
METHODS = {"fixed": "fixed", "concrete": "elbo", "concrete-heldout": "heldout"}


class PlainModule(LightningModule):
    def __init__(self, settings: Settings, classes: int) -> None:
        super().__init__()
        model, self.lr = settings.model, float(settings.train.lr)
        self.network = Gpt(classes, model.context, model.width, model.depth, model.heads, P)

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
    brief = [f"train.steps={STEPS}", "validation.checks=1", "validation.samples=1"]
    study = load_study("language", [*brief, "validation.rows=32", "train.device=cpu", *overrides])
    work = Setup(text, NetworkSpec(text.info, "gpt", with_budget(study, text.info, "gpt")))
    tokens = torch.tensor([text.info.classes.index(each) for each in text.text[:20_000]])
    contenders: dict[str, Callable[[], object]] = {"plain script": partial(plain, work, tokens)}
    for method, rule in METHODS.items():
        contenders[method] = partial(fit, work, [FitSpec(0, rule, Given(P))])
    with training_state(), silence_lightning():
        rounds = [{n: seconds_of(run) for n, run in contenders.items()} for _ in range(1 + ROUNDS)]
    seconds = {name: statistics.median(each[name] for each in rounds[1:]) for name in contenders}

    print(describe(torch.device("cpu"), is_mixed(work)))
    print(f"{'':18}{'ms/step':>8}{'x plain':>9}{'x fixed':>9}")
    for name, taken in seconds.items():
        ratios = (taken / seconds[other] for other in ("plain script", "fixed"))
        print(f"{name:18}{1e3 * taken / STEPS:8.1f}" + "".join(f"{r:9.2f}" for r in ratios))


def milliseconds_in(checkout: Path, overrides: list[str]) -> dict[str, float]:
    """Run a checkout's copy of this benchmark, and read the time of a step from its table."""
    command = [sys.executable, "-m", "benchmarks.gpt_speed", *overrides]
    table = subprocess.check_output(command, cwd=checkout, env=environment_for(checkout), text=True)
    rows = (line.rsplit(maxsplit=3) for line in table.splitlines()[-1 - len(METHODS) :])
    return {name: float(milliseconds) for name, milliseconds, _, _ in rows}


def compare(commit: str, overrides: list[str]) -> None:
    with TemporaryDirectory() as folder:
        checkouts = check_out(commit, Path(folder)), ROOT
        turns = [[milliseconds_in(each, overrides) for each in checkouts] for _ in range(TURNS)]
    print(f"| Training | ms per step at {commit} | Now | Ratio |\n| :-- | --: | --: | --: |")
    for name in turns[0][0]:
        before, now = (min(table[name] for table in side) for side in zip(*turns, strict=True))
        print(f"| {name} | {before:.1f} | {now:.1f} | {now / before:.2f} |")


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
