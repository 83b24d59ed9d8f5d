"""Moves the runs of many seeds in step, and hands what they ask for to workers as jobs."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from study.core.keys import digest
from study.core.records import Fit, Record
from study.core.requests import EvaluationRequest, FitRequest, Request
from study.core.specs import FitSpec
from study.execution.plan import PlannedArm
from study.execution.runs import PendingRun
from study.execution.workers import Workers
from study.execution.workload import Workload
from study.store.folder import StudyFolder
from study.store.runs import Run

T = TypeVar("T")

_POLL_SECONDS = 2


@dataclass(frozen=True)
class Job:
    """Fits that train as one stack, or evaluations."""

    planned: PlannedArm
    requests: list[Request]

    @property
    def steps(self) -> int:
        fits = sum(isinstance(request, FitRequest) for request in self.requests)
        return fits * int(self.planned.arm.settings.get("train.steps", 0))


class Scheduler:
    """A cohort is the seeds that share a stack. It moves on once all of them have their records.

    The plan fixes the cohorts, and only those in C are ever split. So results depend neither on the
    number of workers nor on interruptions. Early seeds and cheap arms go first: a study stopped
    halfway compares something.
    """

    def __init__(self, loads: Sequence[Workload], folder: StudyFolder) -> None:
        self.folder = folder
        ranked = [
            ((place, load.needed / len(load.planned.arm.runs)), cohort)
            for load in loads
            if load.seeds
            for place, cohort in enumerate(_cohorts(load, folder))
        ]
        self.cohorts = [cohort for _, cohort in sorted(ranked, key=lambda pair: pair[0])]
        self.running: dict[Future[list[Record]], Job] = {}

    def run(
        self,
        workers: Workers,
        on_progress: Callable[[int, Job], None],
        on_run: Callable[[Run], None],
        on_fallback: Callable[[str], None] = print,
    ) -> None:
        """`on_progress` is told the steps done so far, and a job that took some of them."""
        done, fallbacks = 0, set[str]()
        while True:
            for cohort in self.cohorts:
                self._advance(cohort, on_run)
            self.cohorts = [cohort for cohort in self.cohorts if cohort]
            if not self.cohorts:
                return
            self._split_for(workers.size)
            self._hand_out(workers)
            while not (ended := wait(self.running, _POLL_SECONDS, FIRST_COMPLETED).done):
                jobs_at_work = list(self.running.values())
                on_progress(done + sum(map(self._steps_so_far, jobs_at_work)), jobs_at_work[0])
                self._hand_out(workers)  # A cluster may have grown.
            for future in ended:
                job, records = self.running.pop(future), future.result()
                self.folder.add(records)
                if (first := records[0]).status != "failed":  # Or its retry may resume.
                    shutil.rmtree(self._saves(job), ignore_errors=True)
                if isinstance(first, Fit) and first.fallback and first.fallback not in fallbacks:
                    fallbacks.add(first.fallback)
                    on_fallback(first.fallback)
                done += job.steps
                on_progress(done, job)

    def _advance(self, cohort: list[PendingRun], on_run: Callable[[Run], None]) -> None:
        while cohort and all(self.folder.answers(r) for run in cohort for r in run.requests):
            for run in cohort:
                run.receive([self.folder.answers(request) for request in run.requests])
            arm = cohort[0].planned.arm
            done = {run.seed: run.record for run in cohort if run.record}
            cohort[:] = [run for run in cohort if not run.record]
            if done:
                self.folder.add(runs={arm.runs[seed]: record for seed, record in done.items()})
            for finished in filter(None, (self.folder.run(arm, seed) for seed in done)):
                on_run(finished)

    def _split_for(self, workers: int) -> None:
        """Rather two small stacks than an idle worker, as when only a search is left."""
        busy = {request.key for job in self.running.values() for request in job.requests}
        for cohort in self.cohorts:  # It grows, so a half may be halved again.
            waits = all(request.key not in busy for run in cohort for request in run.requests)
            while waits and cohort[0].in_c and len(cohort) > 1 and len(self.cohorts) < workers:
                self.cohorts.append(cohort[len(cohort) // 2 :])
                del cohort[len(cohort) // 2 :]

    def _hand_out(self, workers: Workers) -> None:
        size = workers.size
        # One worker starts at the far end, or the last search would run with nothing beside it.
        jobs = self._waiting_jobs([*self.cohorts[-1:] * (size > 1), *self.cohorts])
        while len(self.running) < size and (job := next(jobs, None)):
            requests = [self._with_checkpoints(request) for request in job.requests]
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
                )
                kinds.setdefault(kind, {}).setdefault(request.key, request)
            for requests in (list(by_key.values()) for by_key in kinds.values()):
                for chunk in _chunks(requests, planned.stack_size(_spec(requests[0]))):
                    idle = (request for request in chunk if request.key not in busy)
                    if missing := [request for request in idle if not self.folder.answers(request)]:
                        busy.update(request.key for request in missing)
                        yield Job(planned, missing)

    def _with_checkpoints(self, request: Request) -> Request:
        if not isinstance(request, EvaluationRequest):
            return request
        checkpoints = {fit.key: self.folder.weights.checkpoint(fit.key) for fit in request.needs}
        return replace(request, checkpoints=checkpoints)

    def _saves(self, job: Job) -> Path:
        """The one place in the folder that a worker writes to: its unfinished training."""
        return self.folder.unfinished(job.requests[0].key).resolve()

    def _steps_so_far(self, job: Job) -> int:
        """A file that is being rewritten is empty for a moment."""
        return sum(int(path.read_text() or 0) for path in self._saves(job).glob("*.steps"))


def _spec(request: Request) -> FitSpec:
    return request.spec if isinstance(request, FitRequest) else request.fits[0].spec


def _cohorts(load: Workload, folder: StudyFolder) -> list[list[PendingRun]]:
    runs = [PendingRun(load.planned, seed, folder) for seed in load.seeds]
    return _chunks(runs, max(1, load.planned.stack_size() // len(runs[0].requests)))


def _chunks(items: list[T], size: int) -> list[list[T]]:
    return [items[first : first + size] for first in range(0, len(items), size)]
