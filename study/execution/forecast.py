"""A rough time for a whole plan, so that nobody starts a week's run unawares."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from study.control.agent import play
from study.core.specs import Given, Setup, Training
from study.execution.workers import threads_each
from study.execution.workload import Workload
from study.training.timing import Estimate, estimate


def forecast(loads: Sequence[Workload], workers: int) -> float:
    """Seconds, if no trial is pruned. The steps are timed at a worker's number of threads."""
    estimates: dict[object, Estimate] = {}
    preparations: dict[object, float] = {}
    training = longest = 0.0
    threads = torch.get_num_threads()
    torch.set_num_threads(threads_each(workers))
    try:
        for load in (load for load in loads if load.to_train):
            arm, setup = load.planned.arm, load.planned.setup
            settings, size = setup.settings, min(setup.stack_size, len(load.seeds))
            data = arm.dataset, setup.loading().view
            # Arms that differ only in their method share one timing.
            work = (
                settings.model,
                settings.train,
                settings.validation,
                settings.test,
                settings.agent,
            )
            key = data, arm.model, setup.own.method, size, repr(work)
            if key not in estimates:
                control = setup.dataset.info.task == "control"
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
    agent = setup.settings.agent
    short = setup.settings.model_copy(update={"agent": agent.model_copy(update={"episodes": 1})})
    outcome = play(replace(setup, settings=short), Training(0, "elbo", Given((0.1,))))
    return Estimate(outcome.seconds * agent.episodes, 0.0)
