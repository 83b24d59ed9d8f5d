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
    """Shows the time left, stalls and live curves, and gives each finished run to `pass_on`."""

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
        self._size, self._fallbacks = workers.size, set[str]()
        self._alarm = SilenceAlarm()
        self._shown: dict[str, Job] = {}
        """By a run's label, the one of its jobs whose curves it shows."""

    def on_progress(self, job: Job, progress: Progress) -> None:
        self._estimator.advance(job, progress)
        self._show_outlook(job)
        arm, seed = job.planned.arm, job.seed
        if seed in arm.runs and self._shown.setdefault(arm.label(seed), job) is job:
            self._mirror.add(live_entry(arm, seed, progress.fit))

    def on_silence(self, job: Job, seconds: float) -> None:
        self._alarm.check(job, seconds)

    def on_job(self, job: Job, records: Sequence[Record]) -> None:
        if self._shown.get(label := job.planned.arm.label(job.seed)) is job:
            del self._shown[label]
        self._estimator.finish(job, records)
        self._size = self._workers.size
        self._show_outlook(job)
        first = records[0]
        if isinstance(first, Fit) and first.fallback and first.fallback not in self._fallbacks:
            self._fallbacks.add(first.fallback)
            output.say(first.fallback)

    def on_run(self, run: Run) -> None:
        self._pass_on(run)

    def _show_outlook(self, job: Job) -> None:
        if outlook := self._estimator.outlook(self._size, self._workers.gpu_workers):
            self._show(outlook, job.planned.arm)
