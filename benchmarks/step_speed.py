"""Times a training step on one thread: a usual Lightning module against a stack of 20 seeds.

The network has 8 inputs with 3 frequencies each and two layers of 50, and a batch is 128 rows. The
contenders take turns, and each figure is the median of its rounds, so a slow spell of the machine
hits all alike. With `--against`, the stack takes turns with that of an earlier commit instead.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks import usual
from benchmarks.paths import ROOT
from benchmarks.release import RELEASE, check_out, timer_in
from datamodules.tables.table import Table
from study.config.budget import with_budget
from study.config.loading import load_study
from study.core.specs import FitSpec, Given, NetworkSpec, Setup
from study.engines.fitting import fit
from study.engines.machine import describe, silence_lightning, training_state
from study.engines.stack import library

SEEDS = 20
STEPS = 400
ROUNDS = 5
TURNS = 15  # The short turns of a comparison with another commit.
METHODS = {"fixed": "fixed", "concrete": "elbo", "concrete-heldout": "heldout"}

TIMER = """
import sys, torch
from benchmarks import step_speed

torch.set_num_threads(1)
for line in sys.stdin:
    path, rule = line.split()
    step_speed.STEPS = 400 if path == "compiled" else 80  # About half a second for either.
    print(step_speed.stacked_step(step_speed.setup(path == "compiled"), rule), flush=True)
"""
"""A program that runs in either commit's checkout, with that commit's version of this file."""


def setup(compiled: bool) -> Setup:
    # Large, so that the usual module seldom pays for the end of an epoch.
    x = np.random.default_rng(0).normal(size=(10_000, 8))
    table = Table(x, np.sin(x).sum(1))
    options = {
        "model": {"hidden": [50, 50], "frequencies": 3},
        "train": {"steps": STEPS, "batch_size": 128, "device": "cpu", "compiled": compiled},
        "validation": {"checks": 1, "rows": 8},
    }
    return Setup(
        table, NetworkSpec(table.info, "mlp", with_budget(load_study(options), table.info))
    )


def usual_step(work: Setup) -> float:
    """Return the seconds of a step. Seeds would run one after another, so one stands for all."""
    assert isinstance(work.dataset, Table)
    train, validation, _ = usual.loaders(work.dataset, 0, work.network.settings)
    module = usual.UsualModule(8, 0.2, work.network.settings, work.dataset.info.train_rows)
    start = time.perf_counter()
    usual.trainer(work.network.settings, None).fit(module, train, validation)
    return (time.perf_counter() - start) / STEPS


def stacked_step(work: Setup, rule: str) -> float:
    """Return the seconds of one member's step."""
    specs = [FitSpec(seed, rule, Given(0.2)) for seed in range(SEEDS)]
    return sum(record.seconds for record, _ in fit(work, specs)) / (SEEDS * STEPS)


def against_commit(commit: str) -> None:
    """Compare the two stacks in short turns, since a virtual machine's speed drifts in seconds."""
    with TemporaryDirectory() as folder, ExitStack() as processes:
        timers = [
            processes.enter_context(timer_in(checkout, ["-c", TIMER]))
            for checkout in (check_out(commit, Path(folder)), ROOT)
        ]
        print(f"{'us/step':26}{commit:>10}{'now':>8}{'ratio':>8}  quartiles")
        for path, (method, rule) in product(("torch", "compiled"), METHODS.items()):
            pairs = [[timer(f"{path} {rule}") for timer in timers] for _ in range(1 + TURNS)]
            before, now = 1e6 * np.array(pairs[1:]).T  # The first round pays for first uses.
            low, ratio, high = np.quantile(now / before, [0.25, 0.5, 0.75])
            print(
                f"{f'{path} {method}':26}{np.median(before):10.0f}{np.median(now):8.0f}"
                f"{ratio:8.2f}  {low:.2f} to {high:.2f}"
            )


def against_usual() -> None:
    torch.set_num_threads(1)
    paths = {"torch": setup(False)}
    if not isinstance(library.load(), str):
        paths["compiled"] = setup(True)
    contenders: dict[str, Callable[[], float]] = {"usual fixed": partial(usual_step, setup(False))}
    for path, work in paths.items():
        for method, rule in METHODS.items():
            contenders[f"{path} {method}"] = partial(stacked_step, work, rule)
    with training_state(), silence_lightning():
        rounds = [{name: run() for name, run in contenders.items()} for _ in range(1 + ROUNDS)]
    del rounds[0]  # It pays for first uses.
    seconds = {name: statistics.median(times[name] for times in rounds) for name in contenders}

    print(describe(torch.device("cpu")))
    print(f"{'':26}{'us/step':>8}{'x usual speed':>15}{'x fixed cost':>14}")
    for name, taken in seconds.items():
        fixed = seconds[f"{name.split()[0]} fixed"]
        speed = seconds["usual fixed"] / taken
        print(f"{name:26}{1e6 * taken:8.0f}{speed:15.1f}{taken / fixed:14.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--against", nargs="?", const=RELEASE, metavar="COMMIT", help="By default the last release."
    )
    if commit := parser.parse_args().against:
        against_commit(commit)
    else:
        against_usual()


if __name__ == "__main__":
    main()
