"""Moves the runs of many seeds in step, and hands what they ask for to workers as jobs."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import TypeVar

from study.core.keys import digest
from study.core.progress import Progress
from study.core.records import Record
from study.core.requests import EvaluationRequest, FitRequest, Request
from study.core.specs import FitSpec
from study.planning.plan import PlannedArm
from study.scheduling.runs import PendingRun
from study.scheduling.watcher import Watcher
from study.scheduling.workers import Workers
from study.scheduling.workload import Workload
from study.store.folder import StudyFolder
from study.store.runs import Run

T = TypeVar("T")

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Job:
    """What a worker is given at once: fits that train as one stack, or evaluations."""

    planned: PlannedArm
    requests: list[Request]

    @property
    def seed(self) -> int:
        """The seed of the first request."""
        return _spec(self.requests[0]).seed


class Listener:
    """Is told what a scheduler does. A subclass overrides the methods that it needs."""

    def on_progress(self, job: Job, progress: Progress) -> None:
        """Is called every few seconds of a long training, from another thread."""

    def on_silence(self, job: Job, seconds: float) -> None:
        """Is called every few seconds, from another thread, with a job's time without progress."""

    def on_job(self, job: Job, records: Sequence[Record]) -> None:
        """Is called with the records of each job that has ended."""

    def on_run(self, run: Run) -> None:
        """Is called with each run that has finished."""


class Scheduler:
    """Runs a plan in cohorts: seeds that share a stack, and move on once all have their records.

    The plan fixes the cohorts, and only those in C are ever split. So results depend neither on the
    number of workers nor on interruptions. Early seeds and cheap arms go first: a study stopped
    halfway compares something. Datasets take turns, so that each is timed early.
    """

    def __init__(self, loads: Sequence[Workload], folder: StudyFolder) -> None:
        self.folder = folder
        turns: defaultdict[object, Iterator[int]] = defaultdict(count)
        ranked = [
            ((place, load.needed / len(arm.runs), next(turns[arm.series[:2], place])), cohort)
            for load in loads
            if load.seeds and (arm := load.planned.arm)
            for place, cohort in enumerate(_cohorts(load, folder))
        ]
        self.cohorts = [cohort for _, cohort in sorted(ranked, key=lambda pair: pair[0])]
        self.running: dict[Future[list[Record]], Job] = {}

    def run(
        self,
        workers: Workers,
        listener: Listener | None = None,
        must_stop: Callable[[], bool] = lambda: False,
    ) -> bool:
        """Hand out jobs until every run has finished, and store each record as it arrives.

        Args:
            must_stop: Is asked all along. Once it returns True, jobs that still run are given up,
                and the caller must close the workers.

        Returns:
            Whether every run has finished.
        """
        self.listener = listener or Listener()
        with closing(Watcher(workers, must_stop)) as self.watcher:
            while True:
                for cohort in self.cohorts:
                    self._advance(cohort)
                self.cohorts = [cohort for cohort in self.cohorts if cohort]
                if not self.cohorts:
                    return True
                if must_stop() or self.watcher.has_stopped_jobs:
                    return False
                self._split_for(workers)
                self._hand_out(workers)
                while not (ended := wait(self.running, _POLL_SECONDS, FIRST_COMPLETED).done):
                    if must_stop():
                        return False
                    self._hand_out(workers)  # A cluster may have grown.
                for future in ended:
                    job, records = self.running.pop(future), future.result()
                    # A job that was asked to stop fails, but has not crashed.
                    if records[0].status != "failed" or not self.watcher.has_stopped_jobs:
                        self._take(job, records)

    def _take(self, job: Job, records: list[Record]) -> None:
        self.watcher.leave(self._saves(job))
        self.folder.add(records)
        if records[0].status != "failed":  # Or its retry may resume.
            shutil.rmtree(self._saves(job), ignore_errors=True)
        self.listener.on_job(job, records)

    def _advance(self, cohort: list[PendingRun]) -> None:
        while cohort and all(self.folder.cached_record(r) for run in cohort for r in run.requests):
            for run in cohort:
                run.receive([self.folder.cached_record(request) for request in run.requests])
            arm = cohort[0].planned.arm
            done = {run.seed: run.record for run in cohort if run.record}
            cohort[:] = [run for run in cohort if not run.record]
            if done:
                self.folder.add(runs={arm.runs[seed]: record for seed, record in done.items()})
            for finished in filter(None, (self.folder.run(arm, seed) for seed in done)):
                self.listener.on_run(finished)

    def _split_for(self, workers: Workers) -> None:
        """Halves stacks in C rather than leave a worker idle, as when only a search is left."""
        busy = {request.key for job in self.running.values() for request in job.requests}
        cohorts_of = Counter(_group(workers, cohort[0].planned) for cohort in self.cohorts)
        sizes = workers.group_sizes
        for cohort in self.cohorts:  # It grows, so a half may be halved again.
            group = _group(workers, cohort[0].planned)
            waits = all(request.key not in busy for run in cohort for request in run.requests)
            while waits and cohort[0].in_c and len(cohort) > 1 and cohorts_of[group] < sizes[group]:
                self.cohorts.append(cohort[len(cohort) // 2 :])
                del cohort[len(cohort) // 2 :]
                cohorts_of[group] += 1

    def _hand_out(self, workers: Workers) -> None:
        """Gives every idle worker the first waiting job that suits it."""
        running = Counter(_group(workers, job.planned) for job in self.running.values())
        for group, size in workers.group_sizes.items():
            cohorts = [each for each in self.cohorts if _group(workers, each[0].planned) == group]
            if size > 1:
                # One worker starts at the far end, or the last search would have nothing beside it.
                cohorts = cohorts[-1:] + cohorts
            for job in islice(self._waiting_jobs(cohorts), max(0, size - running[group])):
                requests = [self._with_checkpoints(request) for request in job.requests]
                self.watcher.follow(
                    self._saves(job),
                    partial(self.listener.on_progress, job),
                    partial(self.listener.on_silence, job),
                )
                self.running[workers.submit(job.planned.setup, requests, self._saves(job))] = job

    def _waiting_jobs(self, cohorts: Sequence[list[PendingRun]]) -> Iterator[Job]:
        busy = {request.key for job in self.running.values() for request in job.requests}
        for cohort in cohorts:
            planned = cohort[0].planned
            kinds: dict[object, dict[str, Request]] = {}
            for request in (request for run in cohort for request in run.requests):
                spec = _spec(request)
                kind = (
                    type(request),
                    spec.rule,
                    spec.refit,
                    bool(spec.tuning),
                    digest(dict(spec.settings)),
                    planned.setup.dataset.part_sizes(spec.seed),
                )
                kinds.setdefault(kind, {}).setdefault(request.key, request)
            for requests in (list(by_key.values()) for by_key in kinds.values()):
                for chunk in _chunks(requests, planned.stack_size(_spec(requests[0]))):
                    idle = (request for request in chunk if request.key not in busy)
                    if missing := [
                        request for request in idle if not self.folder.cached_record(request)
                    ]:
                        busy.update(request.key for request in missing)
                        yield Job(planned, missing)

    def _with_checkpoints(self, request: Request) -> Request:
        if not isinstance(request, EvaluationRequest):
            return request
        checkpoints = {fit.key: self.folder.weights.checkpoint(fit.key) for fit in request.needs}
        return replace(request, checkpoints=checkpoints)

    def _saves(self, job: Job) -> Path:
        """Return the folder of a job's unfinished training, the only one that a worker writes."""
        return self.folder.unfinished(job.requests[0].key).resolve()


def _group(workers: Workers, planned: PlannedArm) -> str:
    return workers.group_for(planned.setup)


def _spec(request: Request) -> FitSpec:
    return request.spec if isinstance(request, FitRequest) else request.fits[0].spec


def _cohorts(load: Workload, folder: StudyFolder) -> list[list[PendingRun]]:
    runs = [PendingRun(load.planned, seed, folder) for seed in load.seeds]
    return _chunks(runs, max(1, load.planned.stack_size() // len(runs[0].requests)))


def _chunks(items: list[T], size: int) -> list[list[T]]:
    return [items[first : first + size] for first in range(0, len(items), size)]
