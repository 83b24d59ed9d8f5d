"""Measures what masks and the KL term add to a training step, against a step with neither.

`count` gives FC-DenseNet103's operations, and `time` the processor time of `camvid-cpu`, which
needs CamVid. Without an argument it gives both.

An operation is a call of torch that computes something, forward or backward, in the whole step from
the batch to the optimiser. Views, allocations and the reading of step counters start no kernel on a
GPU, and do not count. The held-out rule also runs the network on validation rows, in every fourth
step. Its first figure is for the other steps, and its second is the mean of all.
"""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._python_dispatch import TorchDispatchMode

from datamodules.builtin import camvid, shapes
from datamodules.core.dataset import Dataset
from datamodules.core.downloads import data_directory
from datamodules.core.precision import has_bfloat16
from study.config.budget import with_budget
from study.config.loading import load_study
from study.core.specs import FitSpec, Given, NetworkSpec, Setup
from study.engines import fitting
from study.engines.lightning.rules import GivenRates
from study.engines.machine import describe

RULES = {"no dropout": "off", "fixed": "fixed", "concrete": "elbo", "concrete-heldout": "heldout"}
CYCLE = 4
"""The number of steps in a cycle, of which the first also takes a held-out step."""
ROUNDS = 9
TIMED_CYCLES = 2
_NO_KERNEL = ("empty", "new_empty", "_unsafe_view", "_local_scalar_dense", "_record_function")


class OperationCounter(TorchDispatchMode):
    """Counts the operations that torch carries out while it is active."""

    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (func.is_view or func.__name__.startswith(_NO_KERNEL)):
            self.count += 1
        return func(*args, **(kwargs or {}))


def step_costs(setup: Setup, rule: str, meter: Callable[[], float], cycles: int) -> NDArray[Any]:
    """Return how far the meter moves in each step after the first cycle, as (cycles, steps)."""
    readings = []

    def on_step(step: int) -> None:
        readings.append(meter())
        if step == CYCLE * (1 + cycles):
            raise TimeoutError

    with ExitStack() as stack, suppress(TimeoutError):
        if rule == "off":  # The method `none` has the KL term too, as its weight decay.
            stack.enter_context(patch.object(GivenRates, "on_before_optimizer_step"))
        rate = 0.0 if rule == "off" else 0.2
        fitting.fit(setup, [FitSpec(0, rule, Given(rate))], on_step=on_step)
    return np.diff(readings[CYCLE - 1 :]).reshape(cycles, CYCLE)


def setup_for(study: str, dataset: Dataset, *overrides: str) -> Setup:
    config = load_study(study, ["train.device=cpu", f"heldout.every={CYCLE}", *overrides])
    (model,) = config.models
    return Setup(dataset, NetworkSpec(dataset.info, model, with_budget(config, dataset.info)))


def operations(rule: str) -> NDArray[Any]:
    """Count the operations in each step of a cycle of `camvid`. Small crops take just as many."""
    small = "images.crop=16", "train.batch_size=2", "train.precision=float32"
    setup = setup_for("camvid", shapes.load().sample(4), *small)
    with OperationCounter() as counter:  # type: ignore[no-untyped-call]
        return step_costs(setup, rule, lambda: counter.count, cycles=1).ravel()


def print_counts() -> None:
    counts = {name: operations(rule) for name, rule in RULES.items()}
    plain = counts["no dropout"].mean()
    print(
        "| FC-DenseNet103 | Operations | Added | With held-out passes |\n| :-- | --: | --: | --: |"
    )
    for name, cycle in counts.items():
        usual = cycle[1:].mean()
        print(
            f"| {name} | {usual:,.0f} | {usual / plain - 1:.0%} | {cycle.mean() / plain - 1:.0%} |"
        )


def print_times() -> None:
    setup = setup_for("camvid-cpu", camvid.load(data_directory()))
    seconds: dict[str, list[NDArray[Any]]] = {name: [] for name in RULES}
    # In shuffled turns, since a virtual machine's speed drifts by more than these differences.
    for order in np.random.default_rng(0).permuted([list(RULES)] * ROUNDS, axis=1):
        for name in order:
            seconds[name].append(step_costs(setup, RULES[name], time.process_time, TIMED_CYCLES))
    plain = np.mean(seconds["no dropout"], axis=(1, 2))
    print(describe(torch.device("cpu"), has_bfloat16("cpu")))
    print("| camvid-cpu | ms | Added | Quartiles | With held-out passes |")
    print("| :-- | --: | --: | --: | --: |")
    for name, rounds in seconds.items():
        steps = np.array(rounds)
        whole = steps.mean((1, 2))
        usual = steps[..., 1:].mean((1, 2)) if RULES[name] == "heldout" else whole
        low, added, high = np.quantile(usual / plain - 1, [0.25, 0.5, 0.75])
        print(
            f"| {name} | {1000 * np.median(usual):.1f} | {added:.1%} | {low:.1%} to {high:.1%} "
            f"| {np.median(whole / plain - 1):.1%} |"
        )


def main() -> None:
    torch.set_num_threads(1)
    parts = {"count": print_counts, "time": print_times}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"The arguments are count and time, not {', '.join(unknown)}.")
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
