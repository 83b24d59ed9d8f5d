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
    """The work that a worker gets at once: fits that train as one stack, or evaluations."""

    planned: PlannedArm
    requests: list[Request]

    @property
    def seed(self) -> int:
        """The seed of the first request."""
        return _spec(self.requests[0]).seed


class Listener:
    """A receiver of a scheduler's events. A subclass overrides the methods that it needs."""

    def on_progress(self, job: Job, progress: Progress) -> None:
        """Receive a long training's progress, every few seconds and from another thread."""

    def on_silence(self, job: Job, seconds: float) -> None:
        """Receive a job's time without progress, every few seconds and from another thread."""

    def on_job(self, job: Job, records: Sequence[Record]) -> None:
        """Receive the records of a job that has ended."""

    def on_run(self, run: Run) -> None:
        """Receive a run that has finished."""


class Scheduler:
    """The loop that turns a plan's unfinished runs into jobs, and stores their records.

    It works in cohorts. A cohort is the runs of one arm whose fits train as one stack, and it moves
    on once all of them have their records. The plan fixes the cohorts, and only those that train in
    C are ever split, since there a network's weights do not depend on its stack. So results depend
    neither on the number of workers nor on interruptions.

    Args:
        loads: Each arm's unfinished work.
        folder: The study folder, whose lock the caller holds.
    """

    def __init__(self, loads: Sequence[Workload], folder: StudyFolder) -> None:
        self.folder = folder
        self.cohorts = _cohorts_in_order(loads, folder)
        self.running: dict[Future[list[Record]], Job] = {}

    def run(
        self,
        workers: Workers,
        listener: Listener | None = None,
        must_stop: Callable[[], bool] = lambda: False,
    ) -> bool:
        """Hand out jobs until every run has finished, and store each record as it arrives.

        Args:
            workers: Where the jobs run.
            listener: Is told of progress, of ended jobs and of finished runs.
            must_stop: Is called regularly. Once it returns True, jobs that still run are given up,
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
                self._split_for_idle_workers(workers)
                self._hand_out(workers)
                while not (ended := wait(self.running, _POLL_SECONDS, FIRST_COMPLETED).done):
                    if must_stop():
                        return False
                    self._hand_out(workers)  # A cluster may have grown.
                for future in ended:
                    job, records = self.running.pop(future), future.result()
                    # A job that was asked to stop fails, but has not crashed.
                    if records[0].status != "failed" or not self.watcher.has_stopped_jobs:
                        self._store(job, records)

    def _store(self, job: Job, records: list[Record]) -> None:
        self.watcher.leave(self._saves(job))
        self.folder.add(records)
        if records[0].status != "failed":  # A retry may resume from what a failed job saved.
            shutil.rmtree(self._saves(job), ignore_errors=True)
        self.listener.on_job(job, records)

    def _advance(self, cohort: list[PendingRun]) -> None:
        """Move a cohort on as far as the stored records allow, and take its finished runs out."""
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

    def _split_for_idle_workers(self, workers: Workers) -> None:
        """Halve cohorts in C rather than leave a worker idle, as when only a search is left."""
        busy = {request.key for job in self.running.values() for request in job.requests}
        cohort_counts = Counter(_group(workers, cohort[0].planned) for cohort in self.cohorts)
        sizes = workers.group_sizes
        for cohort in self.cohorts:  # It grows, so a half may be halved again.
            group = _group(workers, cohort[0].planned)
            is_waiting = all(request.key not in busy for run in cohort for request in run.requests)
            while (
                is_waiting
                and cohort[0].in_c
                and len(cohort) > 1
                and cohort_counts[group] < sizes[group]
            ):
                self.cohorts.append(cohort[len(cohort) // 2 :])
                del cohort[len(cohort) // 2 :]
                cohort_counts[group] += 1

    def _hand_out(self, workers: Workers) -> None:
        """Give every idle worker the first waiting job that suits it."""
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
        """Yield jobs for the cohorts' requests that are neither stored nor running."""
        busy = {request.key for job in self.running.values() for request in job.requests}
        for cohort in cohorts:
            planned = cohort[0].planned
            stackable: dict[object, dict[str, Request]] = {}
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
                stackable.setdefault(kind, {}).setdefault(request.key, request)
            for requests in (list(by_key.values()) for by_key in stackable.values()):
                for chunk in _chunks(requests, planned.stack_size(_spec(requests[0]))):
                    idle = (request for request in chunk if request.key not in busy)
                    missing = [each for each in idle if not self.folder.cached_record(each)]
                    if missing:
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


def _cohorts_in_order(loads: Sequence[Workload], folder: StudyFolder) -> list[list[PendingRun]]:
    """Return all cohorts, in the order in which they should train.

    Early seeds and cheap arms go first, so that a study that is stopped halfway compares something.
    Among equals the datasets take turns, so that each is timed early.
    """
    turns: defaultdict[object, Iterator[int]] = defaultdict(count)
    ranked = []
    for load in loads:
        if not load.seeds:
            continue
        arm = load.planned.arm
        fits_per_run = load.needed / len(arm.runs)
        for index, cohort in enumerate(_cohorts(load, folder)):
            turn = next(turns[arm.dataset, arm.model, index])
            ranked.append(((index, fits_per_run, turn), cohort))
    return [cohort for _, cohort in sorted(ranked, key=lambda pair: pair[0])]


def _cohorts(load: Workload, folder: StudyFolder) -> list[list[PendingRun]]:
    runs = [PendingRun(load.planned, seed, folder) for seed in load.seeds]
    return _chunks(runs, max(1, load.planned.stack_size() // len(runs[0].requests)))


def _chunks(items: list[T], size: int) -> list[list[T]]:
    return [items[first : first + size] for first in range(0, len(items), size)]
