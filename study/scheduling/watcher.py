"""Follows running jobs from a thread, since the driver's main thread may be training."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from study.core.progress import Progress
from study.core.specs import STOP
from study.scheduling.workers import Workers

_POLL_SECONDS = 2


@dataclass
class _Followed:
    """A running job's two listeners, and when it last made progress."""

    on_progress: Callable[[Progress], None]
    on_silence: Callable[[float], None]
    reported_seconds: float | None = None
    """The job's own clock in its latest report, which tells a new report from an old one."""
    heard_at: float = field(default_factory=time.monotonic)

    def tell(self, progress: Progress | None) -> None:
        if progress:
            self.on_progress(progress)
        if progress and progress.seconds != self.reported_seconds:
            self.reported_seconds, self.heard_at = progress.seconds, time.monotonic()
        else:
            self.on_silence(time.monotonic() - self.heard_at)


class Watcher:
    """A thread that asks the workers for each job's progress every few seconds, and passes it on.

    Args:
        workers: Where the jobs run.
        must_stop: Once it returns True, the jobs are asked to stop. A job in the driver's own
            process can be ended in no other way.
    """

    def __init__(self, workers: Workers, must_stop: Callable[[], bool]) -> None:
        self._must_stop = must_stop
        self.has_stopped_jobs = False
        self._workers, self._lock, self._closed = workers, threading.Lock(), threading.Event()
        self._jobs: dict[Path, _Followed] = {}
        threading.Thread(target=self._serve, daemon=True).start()

    def follow(
        self,
        saves: Path,
        on_progress: Callable[[Progress], None],
        on_silence: Callable[[float], None],
    ) -> None:
        """Start reporting on a job.

        Args:
            saves: The folder that the job was submitted with.
            on_progress: Is given the job's latest progress.
            on_silence: Is given the seconds since the job began or last made progress.
        """
        (saves / STOP).unlink(missing_ok=True)  # It was meant for an earlier try.
        self._jobs[saves] = _Followed(on_progress, on_silence)

    def leave(self, saves: Path) -> None:
        """Stop reporting on a job. Once this returns, its listeners are not called again."""
        with self._lock:
            self._jobs.pop(saves, None)

    def close(self) -> None:
        """Stop following all jobs."""
        self._closed.set()
        with self._lock:
            self._jobs.clear()

    def _serve(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            for saves, job in self._jobs.copy().items():
                progress = self._workers.progress(saves)
                with self._lock:
                    if self._jobs.get(saves) is job:
                        job.tell(progress)
                    if saves in self._jobs and self._must_stop():
                        self.has_stopped_jobs = True
                        with suppress(OSError):  # A full disk is for the driver to report.
                            saves.mkdir(parents=True, exist_ok=True)
                            (saves / STOP).touch()
