"""Times a few steps of each network in a plan, for a `TimeEstimator` to start from."""

import time
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

import torch

from datamodules.core.descriptions import SEVERITIES
from datamodules.core.devices import choose_device
from datamodules.core.seeding import Member
from study.agent.agent import live
from study.config.schema import Settings
from study.core.specs import FitSpec, Given, Setup
from study.engines import ENGINES, engine_for, fitting
from study.engines.sampling import Evaluator
from study.scheduling.time_estimator import Timings
from study.scheduling.workers import threads_each
from study.scheduling.workload import Kind, Workload

_COSTLY_SECTIONS = ("model", "train", "validation", "test", "agent")
"""The settings on which a network's time depends."""
_MIN_STEPS, _MIN_SECONDS = 2, 0.15


class _NetworkTimes(NamedTuple):
    """The seconds that one network needs."""

    training: float
    """The time of a whole training, with its validations."""
    test_pass: float
    """The time of one forward pass over the test set."""
    preparation: float
    """The time to prepare its data, such as a backbone's features."""


class _Stopwatch:
    """A callback for training steps that times them, and ends the training when it has enough.

    It leaves out the first step, which allocates memory and chooses kernels.
    """

    def __init__(self) -> None:
        self.ends: list[float] = []
        self.steps: list[int] = []

    def __call__(self, steps: int) -> None:
        self.ends.append(_now())
        self.steps.append(steps)
        if len(self.ends) > _MIN_STEPS and self.ends[-1] - self.ends[0] > _MIN_SECONDS:
            raise TimeoutError

    @property
    def per_step(self) -> float:
        return (self.ends[-1] - self.ends[0]) / max(1, self.steps[-1] - self.steps[0])


def time_plan(loads: Sequence[Workload], workers: int) -> Timings:
    """Time each distinct network of the plan, with as many threads as a worker would have."""
    timed: dict[object, _NetworkTimes] = {}
    preparations: dict[object, float] = {}
    seconds: dict[Kind, float] = {}
    threads = torch.get_num_threads()
    torch.set_num_threads(threads_each(workers))
    try:
        for load in loads:
            arm, setup, network = load.planned.arm, load.planned.setup, load.planned.setup.network
            if network.estimator or not load.work:
                continue
            size = 1 if network.settings.tune else min(load.planned.stack_size(), len(load.seeds))
            data = arm.dataset, network.loading().transforms
            # Arms that differ only in their method share one timing.
            sections = [getattr(network.settings, section) for section in _COSTLY_SECTIONS]
            key = data, arm.model, network.code.method, network.code.rule, size, repr(sections)
            if key not in timed:
                timed[key] = _time_network(setup, size)
            preparations[data] = timed[key].preparation
            for kind in set(load.work.values()):
                seconds[kind] = _unit_seconds(kind, timed[key], network.settings)
    finally:
        torch.set_num_threads(threads)
        torch.cuda.empty_cache()  # The workers may be about to train on the same GPU.
    return Timings(seconds, sum(preparations.values()))


def _unit_seconds(kind: Kind, times: _NetworkTimes, settings: Settings) -> float:
    """Return the seconds for one step of a training, or for a whole evaluation."""
    if kind.task == "network":
        return times.training / int(settings.train.steps)
    passes = 1 + int(settings.test.samples) if kind.samples else 1
    if kind.task == "shifted test":
        passes *= len(SEVERITIES)
    return passes * times.test_pass


def _time_network(setup: Setup, stack_size: int) -> _NetworkTimes:
    """Time one network, under the paper's objective.

    A step of that costs more than one at fixed rates, and less than one of the held-out rule.
    """
    settings, info, code = setup.network.settings, setup.network.info, setup.network.code
    if info.task == "control":  # An agent's time follows from that of its first episode.
        short = Setup(setup.dataset, setup.network.with_settings({"agent.episodes": 1}))
        fit, _ = live(short, FitSpec(0, "elbo", Given(0.1)))
        return _NetworkTimes(fit.seconds * settings.agent.episodes, 0.0, 0.0)
    network = setup.network.with_settings({"validation.checks": 1, "train.lr": 1e-4})
    loading = network.loading()
    small = setup.dataset.sample(loading.batch_size)
    preparation = small.prepare(loading) * info.rows / small.info.rows
    rule = "fixed" if code.method or code.rule or code.as_is else "elbo"
    rates = Given(0.0 if code.as_is else 0.1)
    # The stack is replicas of one seed, since other seeds' splits may have other sizes.
    specs = [FitSpec(0, rule, rates, replica=replica) for replica in range(stack_size)]
    stopwatch = _Stopwatch()
    with suppress(TimeoutError):
        fitting.fit(Setup(small, network), specs, on_step=stopwatch)

    data = small.datamodule(Member(0), loading)
    engine = import_module(ENGINES[engine_for(network, rule)])
    sampler = engine.load(network, data.input, Member(0), None)
    evaluator = Evaluator(sampler, choose_device(network.device), mixed=network.mixed)
    x, y = next(evaluator.batches(data.val_dataloader()))
    x = evaluator.on_device(x)
    with torch.no_grad():
        for _ in ("warm-up", "timed"):
            start = _now()
            evaluator.run(x, "bernoulli")
        seconds_per_example = (_now() - start) / len(x)

    steps: float = loading.steps
    crop, uncropped_share = loading.transforms.crop, loading.transforms.full_frames
    if crop and uncropped_share < 1:  # A step on whole images costs more, by their pixels.
        steps *= 1 + uncropped_share * (y[0].numel() / crop**2 - 1)

    validation_rows = info.validation_rows
    test_rows: float = info.test_rows
    if info.task == "language":  # Its examples are windows of many tokens.
        validation_rows = data.validation_subset.shape[-1]
        test_rows *= data.heldout_rows.shape[-1] / info.validation_rows
    validated = min(validation_rows, loading.validation_rows) * int(settings.validation.samples)
    validation = validated * settings.validation.checks * seconds_per_example
    training = steps * stopwatch.per_step / stack_size + validation
    return _NetworkTimes(training, test_rows * seconds_per_example, preparation)


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
