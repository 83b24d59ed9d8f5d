"""Runs the procedures of many seeds in step, and hands what they ask for to workers as stacks."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from study.core.records import Outcome
from study.core.specs import Training
from study.execution.plan import PlannedArm
from study.execution.workers import Workers
from study.execution.workload import Workload, usable
from study.store.folder import StudyFolder
from study.store.runs import Record, Run, RunRecord
from study.store.versions import versions

T = TypeVar("T")

_POLL_SECONDS = 2


@dataclass(frozen=True)
class Job:
    planned: PlannedArm
    trainings: dict[str, Training]

    @property
    def steps(self) -> int:
        networks = sum(training.networks for training in self.trainings.values())
        return networks * int(self.planned.setup.settings.train.steps)


class Seat:
    """One seed's place in its procedure."""

    def __init__(self, planned: PlannedArm, seed: int) -> None:
        self.planned, self.seed = planned, seed
        self._procedure = planned.procedure(seed)
        self._received: dict[str, Outcome] = {}
        self._trials: list[str] = []
        self._ask(next(self._procedure))

    def receive(self, outcome: Outcome) -> RunRecord | None:
        """Move on to the next training, or return the record if there is none."""
        self._received[self.key] = outcome
        if self.training.trial is not None:
            self._trials.append(self.key)
        try:
            self._ask(self._procedure.send(outcome))
        except StopIteration as end:
            keys = {id(received): key for key, received in self._received.items()}
            chosen, final = (keys[id(answer)] for answer in end.value)
            return RunRecord(
                trainings=list(self._received),
                trials=self._trials,
                chosen=chosen,
                final=final,
                versions=versions(),
                crashed=any(own.status == "failed" for own in self._received.values()),
            )
        return None

    def _ask(self, training: Training) -> None:
        self.training, self.key = training, self.planned.key(training)


class Scheduler:
    """A cohort is the seeds that share a stack. It moves on once all of them have their outcome.

    The plan alone fixes the cohorts, so results depend neither on the number of workers nor on
    interruptions. Early seeds and cheap arms go first: a study stopped halfway compares something.
    """

    def __init__(self, loads: Sequence[Workload], folder: StudyFolder) -> None:
        self.folder = folder
        self.known = usable(folder)
        ranked = [
            ((place, load.needed / len(load.planned.arm.runs)), cohort)
            for load in loads
            if load.seeds
            for place, cohort in enumerate(_cohorts(load))
        ]
        self.cohorts = [cohort for _, cohort in sorted(ranked, key=lambda pair: pair[0])]
        self.running: dict[Future[list[Outcome]], Job] = {}

    def run(
        self,
        workers: Workers,
        on_progress: Callable[[int, Job], None],
        on_run: Callable[[Run], None],
    ) -> None:
        """`on_progress` is told the steps done so far, and a job that took some of them."""
        done = 0
        while True:
            for cohort in self.cohorts:
                self._advance(cohort, on_run)
            self.cohorts = [cohort for cohort in self.cohorts if cohort]
            if not self.cohorts:
                return
            self._hand_out(workers)
            while not (ended := wait(self.running, _POLL_SECONDS, FIRST_COMPLETED).done):
                jobs_at_work = list(self.running.values())
                on_progress(done + sum(map(self._steps_so_far, jobs_at_work)), jobs_at_work[0])
                self._hand_out(workers)  # A cluster may have grown.
            for future in ended:
                job = self.running.pop(future)
                outcomes = dict(zip(job.trainings, future.result(), strict=True))
                self.folder.add(Record(outcomes=outcomes))
                self.known |= outcomes
                if outcomes[next(iter(outcomes))].status != "failed":  # Or its retry may resume.
                    shutil.rmtree(self._saves(job), ignore_errors=True)
                done += job.steps
                on_progress(done, job)

    def _hand_out(self, workers: Workers) -> None:
        jobs, size = self._waiting_jobs(), workers.size
        while len(self.running) < size and (job := next(jobs, None)):
            trainings = list(job.trainings.values())
            self.running[workers.submit(job.planned.setup, trainings, self._saves(job))] = job

    def _saves(self, job: Job) -> Path:
        """The one place in the folder that a worker writes to: its unfinished training."""
        return self.folder.path.resolve() / "unfinished" / next(iter(job.trainings))

    def _steps_so_far(self, job: Job) -> int:
        """A file that is being rewritten is empty for a moment."""
        return sum(int(path.read_text() or 0) for path in self._saves(job).glob("*.steps"))

    def _advance(self, cohort: list[Seat], on_run: Callable[[Run], None]) -> None:
        while cohort and all(seat.key in self.known for seat in cohort):
            answers = [(seat, seat.receive(self.known[seat.key])) for seat in cohort]
            cohort[:] = [seat for seat, record in answers if record is None]
            done = [(seat.planned.arm, seat.seed, record) for seat, record in answers if record]
            if done:
                self.folder.add(Record(runs={arm.runs[seed]: record for arm, seed, record in done}))
            for arm, seed, _ in done:
                run = self.folder.run(arm, seed)
                assert run is not None
                on_run(run)

    def _waiting_jobs(self) -> Iterator[Job]:
        busy = {key for job in self.running.values() for key in job.trainings}
        for cohort in self.cohorts:
            planned = cohort[0].planned
            kinds: dict[object, dict[str, Training]] = {}
            for seat in cohort:
                kind = seat.training.learning, seat.training.refit_steps is None
                kinds.setdefault(kind, {})[seat.key] = seat.training
            for wanted in kinds.values():
                for keys in _chunks(list(wanted), _stack_size(cohort[0])):
                    if missing := [k for k in keys if k not in self.known and k not in busy]:
                        busy.update(missing)
                        yield Job(planned, {key: wanted[key] for key in missing})


def _cohorts(load: Workload) -> list[list[Seat]]:
    seats = [Seat(load.planned, seed) for seed in load.seeds]
    return _chunks(seats, _stack_size(seats[0]))


def _stack_size(seat: Seat) -> int:
    return max(1, seat.planned.setup.stack_size // seat.training.networks)


def _chunks(items: list[T], size: int) -> list[list[T]]:
    return [items[first : first + size] for first in range(0, len(items), size)]
