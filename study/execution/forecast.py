"""A rough time for a whole plan, so that nobody starts a week's run unawares."""

from collections.abc import Sequence

import torch

from study.control.agent import live
from study.core.specs import FitSpec, Given, Setup
from study.execution.timing import Estimate, estimate
from study.execution.workers import threads_each
from study.execution.workload import Workload

_WORK = ("model", "train", "validation", "test", "agent")


def forecast(loads: Sequence[Workload], workers: int) -> float:
    """Seconds, if no trial is pruned. The steps are timed at a worker's number of threads."""
    estimates: dict[object, Estimate] = {}
    preparations: dict[object, float] = {}
    training = longest = 0.0
    threads = torch.get_num_threads()
    torch.set_num_threads(threads_each(workers))
    try:
        for load in (load for load in loads if load.steps):
            arm, setup, network = load.planned.arm, load.planned.setup, load.planned.setup.network
            size = min(load.planned.stack_size(), len(load.seeds))
            data = arm.dataset, network.loading().transforms
            # Arms that differ only in their method share one timing.
            work = [getattr(network.settings, section) for section in _WORK]
            key = data, arm.model, network.code.method, size, repr(work)
            if key not in estimates:
                control = network.info.task == "control"
                estimates[key] = _one_life(setup) if control else estimate(setup, size)
            training += load.to_train * estimates[key].training
            # A search's trials wait for each other, however many workers there are.
            in_a_row = min(load.to_train, size * arm.settings.get("search.trials", 1))
            longest = max(longest, in_a_row * estimates[key].training)
            preparations[data] = estimates[key].preparation
    finally:
        torch.set_num_threads(threads)
    return max(training / workers, longest) + sum(preparations.values()) / workers


def _one_life(setup: Setup) -> Estimate:
    """An agent's time, from that of its first episode."""
    short = Setup(setup.dataset, setup.network.with_settings({"agent.episodes": 1}))
    fit, _ = live(short, FitSpec(0, "elbo", Given(0.1)))
    return Estimate(fit.seconds * setup.network.settings.agent.episodes, 0.0)
