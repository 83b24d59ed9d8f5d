"""Predicts how long planned work will take, before a run and during it."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from study.core.progress import Progress
from study.core.records import Fit, Record
from study.planning.plan import PlannedArm
from study.scheduling.scheduler import Job
from study.scheduling.workload import Kind, Workload, kind_of

_SAME_NETWORK = Kind._fields.index("model") + 1
"""How many leading fields two `Kind`s share if they are the same task on the same network."""
_UNTIMED_SECONDS = 0.1
"""The first guess for a fit or an evaluation that nothing has timed, such as a linear model's."""
_PATIENCE_SECONDS = 60
_MIN_SHARE = 0.01
"""A job's progress is used once it has done this share, or has run for `_PATIENCE_SECONDS`."""


@dataclass(frozen=True)
class Timings:
    """What `timed_steps.time_plan` measures before a run."""

    seconds: Mapping[Kind, float] = field(default_factory=dict)
    """The time of a training step, with its share of validation, or of a whole evaluation."""
    preparation: float = 0.0
    """The seconds for preparing the data, such as a backbone's features."""


class Outlook(NamedTuple):
    """A running study's progress and time left."""

    share: float
    """The share of its time that has passed."""
    seconds: float
    """The time that is left."""
    is_timed: bool
    """Whether every network has been timed. If not, the time left is a rough guess."""


class _Observation(NamedTuple):
    """Work that has been done, counted in fits or evaluations, which may be partly done."""

    kind: Kind
    amount: float
    guessed_seconds: float
    seconds: float


class TimeEstimator:
    """An estimator of the time that planned work takes, as a first guess times a correction.

    The first guess comes from `timings`. Without them it is the same for all work. The correction
    is the ratio of true to guessed time in the most similar work that has been done so far, so it
    also learns what pruning saves. `advance` and `finish` may be called from any thread.

    Example:
        Estimate a plan before it runs, and then its time left::

            estimator = TimeEstimator(loads, time_plan(loads, workers))
            seconds = estimator.predict(loads, workers)
            estimator.finish(job, records)  # After each job.
            seconds_left = estimator.outlook(workers).seconds
    """

    def __init__(self, loads: Sequence[Workload], timings: Timings | None = None) -> None:
        self._timings = timings or Timings()
        self._work_by_key = _work_of(loads)
        self._planned = _WorkCounts(self._work_by_key)
        self._unit_seconds = {
            kind: _UNTIMED_SECONDS / _size(kind, load.planned)
            for kind, load in self._planned.loads.items()
        }
        self._unit_seconds.update(self._timings.seconds)
        self._done: dict[Kind, _Observation] = {}
        self._underway: dict[str, _Observation] = {}
        self._lock = threading.Lock()

    @property
    def has_times(self) -> bool:
        """Whether anything has been timed. Until then, all predictions are mere guesses."""
        return bool(self._timings.seconds or self._done or self._underway)

    def extend(self, loads: Sequence[Workload]) -> None:
        """Add work to the estimator's own plan, such as a further round of seeds."""
        self._work_by_key = self._work_by_key | _work_of(loads)
        self._planned = _WorkCounts(self._work_by_key)

    def advance(self, job: Job, progress: Progress) -> None:
        """Note how far a running job has come."""
        if progress.share < _MIN_SHARE and progress.seconds < _PATIENCE_SECONDS:
            return  # Its time so far is mostly that of starting.
        count = progress.share * len(job.requests)
        with self._lock:
            self._underway[job.requests[0].key] = self._observe(job, 0, count, progress.seconds)

    def finish(self, job: Job, records: Sequence[Record]) -> None:
        """Note what a job took."""
        with self._lock:
            self._underway.pop(job.requests[0].key, None)
            for index, record in enumerate(records):
                took = record.seconds if isinstance(record, Fit) else record.ended - record.started
                new = self._observe(job, index, 1, took)
                self._done[new.kind] = _added(self._done.get(new.kind), new)

    def predict(self, loads: Sequence[Workload], workers: int, gpu_workers: int = 0) -> float:
        """Return the wall-clock seconds for all the work in `loads`.

        It may have other seeds, methods or numbers of steps than the estimator's own plan.

        Args:
            gpu_workers: How many of the workers are set apart for the work that can use a GPU.
        """
        totals = self._totals()
        preparation = 0.0 if totals else self._timings.preparation
        plan = _WorkCounts(_work_of(loads))
        _, wall_clock = self._seconds(plan, plan.counts, totals, workers, gpu_workers)
        return preparation / (gpu_workers or workers) + wall_clock

    def outlook(self, workers: int, gpu_workers: int = 0) -> Outlook | None:
        """Return the progress of the estimator's own plan, or None while too little is timed."""
        totals, left = self._totals(), {}
        for kind, count in self._planned.counts.items():
            done = totals[kind].amount if kind in totals else 0
            if count > done:
                left[kind] = count - done
        is_timed = all(
            kind in self._timings.seconds or kind[:_SAME_NETWORK] in totals
            for kind in left
            if kind.task == "network"
        )
        spent = totals[()].seconds if totals else 0.0
        if not is_timed and spent < _PATIENCE_SECONDS:
            return None
        work, wall_clock = self._seconds(self._planned, left, totals, workers, gpu_workers)
        share = spent / (spent + work) if spent else 0.0
        return Outlook(share, wall_clock, is_timed)

    def _seconds(
        self,
        plan: "_WorkCounts",
        counts: Mapping[Kind, float],
        totals: "_Totals",
        workers: int,
        gpu_workers: int,
    ) -> tuple[float, float]:
        """Return the seconds of all workers together, and those on the clock."""
        work = gpu_work = longest_sequence = 0.0
        for kind, count in counts.items():
            load = plan.loads[kind]
            each = self._first_guess(kind, load.planned) * self._correction(kind, totals)
            work += count * each
            if gpu_workers and load.planned.setup.network.device != "cpu":
                gpu_work += count * each
            if kind.task == "network":
                # A search's trials wait for each other, however many workers there are.
                trials = load.planned.arm.settings.get("search.trials", 1)
                seeds = 1 if load.planned.arm.settings.get("search.shared") else len(load.seeds)
                longest_sequence = max(longest_sequence, min(count / seeds, trials) * each)
        on_gpus = gpu_work / gpu_workers if gpu_workers else 0.0
        elsewhere = (work - gpu_work) / (workers - gpu_workers)
        return work, max(on_gpus, elsewhere, longest_sequence)

    def _first_guess(self, kind: Kind, planned: PlannedArm) -> float:
        """Return the uncorrected time, for unplanned work from the most similar planned work."""
        size = _size(kind, planned)
        if kind in self._unit_seconds:
            return size * self._unit_seconds[kind]
        for depth in range(len(kind), 0, -1):
            similar = [s for k, s in self._unit_seconds.items() if k[:depth] == kind[:depth]]
            if similar:
                return size * fmean(similar)
        return _UNTIMED_SECONDS

    def _correction(self, kind: Kind, totals: "_Totals") -> float:
        # A timing is corrected only by the same network, and a mere guess by the same task.
        least_depth = _SAME_NETWORK if self._timings.seconds else 1
        for depth in range(len(kind), least_depth - 1, -1):
            similar = totals.get(kind[:depth])
            if similar and similar.guessed_seconds:
                return similar.seconds / similar.guessed_seconds
        return 1.0

    def _observe(self, job: Job, index: int, count: float, seconds: float) -> _Observation:
        request = job.requests[index]
        # The planned kind is used, since any of the arms that share a fit may be the one to run it.
        if request.key in self._work_by_key:
            kind, _ = self._work_by_key[request.key]
        else:
            kind = kind_of(job.planned, request)
        return _Observation(kind, count, count * self._first_guess(kind, job.planned), seconds)

    def _totals(self) -> "_Totals":
        with self._lock:
            observations = [*self._done.values(), *self._underway.values()]
        totals: _Totals = {}
        for observation in observations:
            for depth in range(len(observation.kind) + 1):
                fields = observation.kind[:depth]
                totals[fields] = _added(totals.get(fields), observation)
        return totals


_Totals = dict[tuple[object, ...], _Observation]
"""The sum of the observations whose kinds begin with these fields."""


class _WorkCounts:
    """How many fits or evaluations there are of each kind, and the workload that they belong to."""

    def __init__(self, work: Mapping[str, tuple[Kind, Workload]]) -> None:
        self.counts = Counter(kind for kind, _ in work.values())
        self.loads = dict(work.values())


def _work_of(loads: Sequence[Workload]) -> dict[str, tuple[Kind, Workload]]:
    """Return the work by its key, so that what several arms share counts once."""
    return {key: (kind, load) for load in loads for key, kind in load.work.items()}


def _size(kind: Kind, planned: PlannedArm) -> int:
    """Return the steps of a network's training, or 1 for any other work."""
    return int(planned.setup.network.settings.train.steps) if kind.task == "network" else 1


def _added(total: _Observation | None, new: _Observation) -> _Observation:
    if total is None:
        return new
    return total._replace(
        amount=total.amount + new.amount,
        guessed_seconds=total.guessed_seconds + new.guessed_seconds,
        seconds=total.seconds + new.seconds,
    )
