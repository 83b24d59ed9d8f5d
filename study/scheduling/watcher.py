"""Follows running jobs from a thread, since the driver's own may be the one that trains."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from study.core.progress import Progress
from study.core.specs import STOP
from study.scheduling.workers import Workers

_POLL_SECONDS = 2


class Watcher:
    """Asks the workers for each job's progress every few seconds, and tells its listener.

    Args:
        must_stop: Once it returns True, the jobs are asked to stop. A job in the driver's own
            process can be ended in no other way.
    """

    def __init__(self, workers: Workers, must_stop: Callable[[], bool]) -> None:
        self._must_stop = must_stop
        self.has_stopped_jobs = False
        self._workers, self._lock, self._closed = workers, threading.Lock(), threading.Event()
        self._listeners: dict[Path, Callable[[Progress], None]] = {}
        threading.Thread(target=self._serve, daemon=True).start()

    def follow(self, saves: Path, listener: Callable[[Progress], None]) -> None:
        """Start reporting on the job that was submitted with this folder."""
        (saves / STOP).unlink(missing_ok=True)  # It was meant for an earlier try.
        self._listeners[saves] = listener

    def leave(self, saves: Path) -> None:
        """Once this returns, the job's listener hears nothing more."""
        with self._lock:
            self._listeners.pop(saves, None)

    def close(self) -> None:
        """Stop following all jobs."""
        self._closed.set()
        with self._lock:
            self._listeners.clear()

    def _serve(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            for saves, listener in self._listeners.copy().items():
                progress = self._workers.progress(saves)
                with self._lock:
                    if progress and self._listeners.get(saves) is listener:
                        listener(progress)
                    if saves in self._listeners and self._must_stop():
                        self.has_stopped_jobs = True
                        with suppress(OSError):  # A full disk is for the driver to report.
                            saves.mkdir(parents=True, exist_ok=True)
                            (saves / STOP).touch()
