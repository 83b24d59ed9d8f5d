"""Passes what the scheduler does on to the console and to MLflow."""

from collections.abc import Callable, Sequence

from study.console import output
from study.console.progress import SilenceAlarm
from study.core.progress import Progress
from study.core.records import Fit, Record
from study.scheduling.scheduler import Job, Listener
from study.scheduling.time_estimator import Outlook, TimeEstimator
from study.scheduling.workers import Workers
from study.store.runs import Arm, Run
from study.tracking.entries import live_entry
from study.tracking.mirror import Mirror


class ProgressListener(Listener):
    """A scheduler's listener that shows the time left, stalled jobs and live training curves.

    Args:
        estimator: Learns from each job, and estimates the time left.
        workers: Where the jobs run.
        show: Shows that estimate, with the arm that made progress last.
        mirror: Sends the live curves to MLflow.
        pass_on: Is called with each run that has finished.
    """

    def __init__(
        self,
        estimator: TimeEstimator,
        workers: Workers,
        show: Callable[[Outlook, Arm], None],
        mirror: Mirror,
        pass_on: Callable[[Run], None],
    ) -> None:
        self._pass_on = pass_on
        self._estimator, self._workers, self._show, self._mirror = estimator, workers, show, mirror
        self._worker_count, self._announced_fallbacks = workers.size, set[str]()
        self._alarm = SilenceAlarm()
        self._live_jobs: dict[str, Job] = {}
        """By a run's label, the one job whose live curves MLflow shows for it."""

    def on_progress(self, job: Job, progress: Progress) -> None:
        self._estimator.advance(job, progress)
        self._show_outlook(job)
        arm, seed = job.planned.arm, job.seed
        if seed in arm.runs and self._live_jobs.setdefault(arm.label(seed), job) is job:
            self._mirror.add(live_entry(arm, seed, progress.fit))

    def on_silence(self, job: Job, seconds: float) -> None:
        self._alarm.check(job, seconds)

    def on_job(self, job: Job, records: Sequence[Record]) -> None:
        if self._live_jobs.get(label := job.planned.arm.label(job.seed)) is job:
            del self._live_jobs[label]
        self._estimator.finish(job, records)
        self._worker_count = self._workers.size
        self._show_outlook(job)
        first = records[0]
        fallback = first.fallback if isinstance(first, Fit) else None
        if fallback and fallback not in self._announced_fallbacks:
            self._announced_fallbacks.add(fallback)
            output.say(fallback)

    def on_run(self, run: Run) -> None:
        self._pass_on(run)

    def _show_outlook(self, job: Job) -> None:
        if outlook := self._estimator.outlook(self._worker_count, self._workers.gpu_workers):
            self._show(outlook, job.planned.arm)
