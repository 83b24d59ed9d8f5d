"""Keeps a study within a wall-clock limit, by training its seeds in batches that fit."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from datamodules.core.errors import InputError
from study.config.durations import as_duration, seconds_in
from study.scheduling.rounds import Rounds
from study.scheduling.time_estimator import TimeEstimator
from study.scheduling.workers import Workers
from study.scheduling.workload import Workload, workloads
from study.store.folder import StudyFolder

_FIRST_SHARE, _LATER_SHARE = 1 / 10, 1 / 2
"""The share of the time left that the first and a later batch of several seeds may take.

A batch counts only if all its methods finish, so it must survive an estimate that is too low. The
first estimate comes from a few timed steps, and knows neither boosting's time nor Optuna's. The
later ones come from whole batches.
"""
_ADVICE_MARGIN = 1.25
"""A factor on the budget that a message advises, to allow for noise in the next timing."""

# The seconds of work that cannot be timed ahead, on the machine of docs/speed.md.
_WORKER_START = 4.0
_VIEWS, _VIEWS_PER_PROBLEM, _VIEWS_PER_RUN = 2.5, 2.0, 0.008
_TABLES_SHARE = 0.1  # The part of the views' time for the CSV files and the summary, at the end.
_LOOP_TURNS, _LOOP_SECONDS = 1_000_000, 0.04
"""A plain loop, and its time on that machine, by which these figures are scaled to another."""


@dataclass(frozen=True)
class Batch:
    """The seeds that all methods train before the clock is checked again."""

    loads: list[Workload]
    seeds: int
    """How many seeds it adds to each problem, at most."""
    seconds: float
    """The time that it is expected to take."""


class TimeBudget:
    """The time that one command may take, and which work fits in it.

    It reads clocks and never scores, so where it stops a study does not depend on the results.

    Args:
        limit: A duration, such as `10m`.
        started: When the command began, by `time.monotonic`.
        rounds: Tells which seeds are due.
        folder: The study folder, which tells which of them are finished.
    """

    def __init__(self, limit: str, started: float, rounds: Rounds, folder: StudyFolder) -> None:
        self.limit = limit
        self.backlog: Callable[[], float] = lambda: 0.0
        """Returns the seconds by which the views that are written during training lag behind."""
        self._started, self._rounds, self._folder = started, rounds, folder
        self._slowness = [measure_slowness()]
        self._views_seconds = self._time_for_views(self.smallest_batch())
        self._start_seconds = self.seconds_used
        """The time that reading the data, planning and timing took."""
        self._overhead: float | None = None
        """The last batch's wall-clock time, divided by what its jobs' own times account for."""

    @property
    def seconds_used(self) -> float:
        """The time since the command began."""
        return time.monotonic() - self._started

    @property
    def seconds_to_train(self) -> float:
        """The time until training has to stop, so that the views are written within the limit."""
        kept_back = self._views_seconds + self.backlog()
        return max(0.0, seconds_in(self.limit) - self.seconds_used - kept_back)

    @property
    def seconds_to_wait(self) -> float:
        """The time that MLflow and optuna.db may still take. A later run can complete them."""
        kept_back = _TABLES_SHARE * self._views_seconds
        return max(0.0, seconds_in(self.limit) - self.seconds_used - kept_back)

    def is_spent(self) -> bool:
        """Return whether training has to stop now. Any thread may ask."""
        return self.seconds_to_train == 0

    def smallest_batch(self) -> list[Workload]:
        """Return the work for one more seed of every method."""
        return workloads(self._rounds.arms(more=1), self._folder)

    def refuse_if_too_small(self, seconds: float) -> None:
        """Raise an InputError unless the smallest batch, which takes `seconds`, fits."""
        self._start_seconds = self.seconds_used
        if (needed := self._whole_command(seconds)) > seconds_in(self.limit):
            raise InputError(
                f"budget={self.limit} is too small for one round. One seed of every method needs "
                f"about {as_duration(needed)}, with the start and the report. Give "
                f"budget={self.advised(seconds)} or more, or lower train.steps or search.trials, "
                "or leave methods out."
            )

    def advised(self, seconds: float) -> str:
        """Return a budget that is enough for this many seconds of training."""
        return as_duration(_ADVICE_MARGIN * self._whole_command(seconds))

    def next_batch(self, estimator: TimeEstimator, workers: Workers) -> Batch | None:
        """Return the seeds to train next, or None if not even one more is expected to fit."""

        def batch_of(seeds: int) -> Batch:
            loads = workloads(self._rounds.arms(more=seeds), self._folder)
            return Batch(loads, seeds, estimator.predict(loads, workers.size, workers.gpu_workers))

        batch, is_first = batch_of(1), self._overhead is None
        # The first has passed `refuse_if_too_small`, or is the only way to learn its time.
        if not is_first and batch.seconds > self.seconds_to_train:
            return None
        share = _FIRST_SHARE if is_first else _LATER_SHARE
        lacking = self._rounds.seeds_lacking
        while batch.seeds < lacking and estimator.has_times:
            larger = batch_of(min(2 * batch.seeds, lacking))
            if larger.seconds * (self._overhead or 1) > share * self.seconds_to_train:
                break
            batch = larger
        self._views_seconds = self._time_for_views(batch.loads)
        return batch

    def note_batch(self, seconds: float, explained_seconds: float) -> None:
        """Learn from a batch that took `seconds`, of which its jobs' times explain a part."""
        self._slowness.append(measure_slowness())
        self._overhead = max(1.0, seconds / explained_seconds) if explained_seconds else 1.0

    def _whole_command(self, training_seconds: float) -> float:
        """Return the seconds of a command that trains for this long."""
        start = self._start_seconds + _WORKER_START * fmean(self._slowness)
        return start + training_seconds + self._views_seconds

    def _time_for_views(self, loads: Sequence[Workload]) -> float:
        """Return the seconds for the report, the tables and MLflow's summaries of these arms."""
        arms = [load.planned.arm for load in loads]
        problems = len({(arm.dataset, arm.model) for arm in arms})
        runs = sum(len(arm.runs) for arm in arms)
        seconds = _VIEWS + problems * _VIEWS_PER_PROBLEM + runs * _VIEWS_PER_RUN
        return seconds * fmean(self._slowness)


def measure_slowness() -> float:
    """Return how many times as long Python takes here and now as on the reference machine."""
    start = time.perf_counter()
    sum(turn & 1 for turn in range(_LOOP_TURNS))
    return (time.perf_counter() - start) / _LOOP_SECONDS
