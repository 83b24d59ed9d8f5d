"""Runs a study's rounds and batches without its views, on a clock that only jobs move."""

from concurrent.futures import Future
from types import SimpleNamespace

from study.commands import training
from study.commands.preparation import prepare
from study.core.records import Fit
from study.engines import fitting
from study.engines.sampling import Evaluator
from study.scheduling import time_budget, timed_steps
from study.scheduling.time_estimator import Timings
from study.scheduling.workers import InProcess
from tests.helpers import TINY


def train(out, *overrides, source=TINY, workers=None):
    """Train as `run` does, and return the folder."""
    prepared = prepare(source, overrides, out)
    workers = workers or InProcess()
    workers.budget = prepared.budget
    job = training.Training(prepared, workers)
    mirror = SimpleNamespace(add=lambda *_: None, seconds_behind=0.0)
    with prepared.folder.locked():
        prepared.folder.adopt(prepared.manifest)
        job.run(mirror, SimpleNamespace(add_search=lambda *_: None, catch_up=lambda *_: None))
    job.halt_without_comparison()
    return prepared.folder


def seeds_of(folder):
    """Return the finished seeds of the folder's plan, by dataset, method and condition."""
    found = {}
    for run in folder.finished_runs():
        found.setdefault((run.arm.dataset, run.arm.method, run.arm.condition), []).append(run.seed)
    return found


def time_steps_on_a_fake_clock(monkeypatch):
    """Make the timed steps read a clock on which only training and forward passes take time.

    A network's step takes 0.03 s and an example's forward pass 0.002 s. The first of each also
    takes a minute, as if to choose kernels, which no estimate should include.
    """
    clock = SimpleNamespace(now=0.0)

    def fit(setup, specs, on_step):
        start = clock.now + 60

        def after_steps(steps):
            clock.now = start + 0.03 * steps * len(specs)
            on_step(steps)

        return fitting.fit(setup, specs, on_step=after_steps)

    class TimedEvaluator(Evaluator):
        is_warm = False

        def run(self, x, masks):
            clock.now += 0.002 * len(x) + (0 if self.is_warm else 60)
            self.is_warm = True
            return super().run(x, masks)

    monkeypatch.setattr(timed_steps, "_now", lambda: clock.now)
    monkeypatch.setattr(timed_steps, "fitting", SimpleNamespace(fit=fit))
    monkeypatch.setattr(timed_steps, "Evaluator", TimedEvaluator)


class Machine(InProcess):
    """Trains for real, but a fit takes `seconds_per_fit(now)` on its own clock, and a test none.

    A few timed steps always promise 10 seconds for a network's fit.
    """

    def __init__(self, monkeypatch, seconds_per_fit=lambda now: 10.0):
        self.now, self.fits, self.budget, self._seconds_per_fit = 0.0, [], None, seconds_per_fit
        clock = SimpleNamespace(monotonic=lambda: self.now)
        for module in ("commands.preparation", "commands.training", "scheduling.time_budget"):
            monkeypatch.setattr(f"study.{module}.time", clock)
        monkeypatch.setattr(time_budget, "measure_slowness", lambda: 1.0)
        monkeypatch.setattr(training, "time_a_few_steps", self._timings)

    def submit(self, setup, requests, saves):
        records = super().submit(setup, requests, saves).result()
        is_fit = isinstance(records[0], Fit)
        each = self._seconds_per_fit(self.now) if is_fit else 0.0
        future = Future()
        if self.budget and each * len(records) > self.budget.seconds_to_train:
            self.now += self.budget.seconds_to_train + 0.1
            return future  # It is still running when the time is up.
        self.now += each * len(records)
        self.fits += [record.key for record in records if is_fit]
        times = {"seconds": each, "started": self.now - each, "ended": self.now}
        future.set_result([record.model_copy(update=times) for record in records])
        return future

    @staticmethod
    def _timings(loads, workers):
        seconds = {}
        for load in loads:
            per_step = 10 / load.planned.setup.network.settings.train.steps
            for kind in load.work.values():
                seconds[kind] = per_step if kind.task == "network" else 0.0
        return Timings(seconds)
