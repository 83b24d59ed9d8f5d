"""Draws the report and writes optuna.db, each in a process of its own.

The driver is busy with the scheduler and with MLflow, and threads would share its one core. This
module imports heavy libraries only inside functions, so that a process can start before the driver
has loaded any.
"""

from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import loky

from study.core.processes import import_for_good, process_pool

if TYPE_CHECKING:
    from study.store.runs import Run

_TRIALS_PER_BATCH = 10  # Opening optuna.db costs as much as writing a trial or two.
_TRIALS_PER_BATCH_IN_PROCESS = 100  # Batches then serve only to check the time between them.
_REPORT_MODULES = "study.report.build", "matplotlib.backends.backend_pdf"


class ViewWriter:
    """A background writer of the report and of optuna.db.

    The report's process starts at once, and loads the plotting libraries while the driver plans.

    Args:
        in_process: Whether to start no process, and do each task here when it is waited for.
    """

    def __init__(self, in_process: bool) -> None:
        self._in_process = in_process
        self._report, self._searches = _Runner(in_process), _Runner(in_process)
        self._unwritten: list[Run] = []
        self._batches: list[Callable[[], None]] = []
        self._report.submit(import_for_good, *_REPORT_MODULES)

    def add_search(self, run: "Run", folder: Path) -> None:
        """Queue a finished run for optuna.db, if it has trials."""
        if not run.trials:
            return
        self._unwritten.append(run)
        if self._searches.is_busy:
            return
        batch_size = _TRIALS_PER_BATCH_IN_PROCESS if self._in_process else _TRIALS_PER_BATCH
        if sum(len(each.trials) for each in self._unwritten) >= batch_size:
            self.write_searches(folder)

    def write_searches(self, folder: Path) -> None:
        """Start writing all queued searches."""
        if self._unwritten:
            self._batches.append(self._searches.submit(_write_searches, self._unwritten, folder))
            self._unwritten = []

    def wait_for_searches(self, seconds_left: Callable[[], float | None] = lambda: None) -> None:
        """Wait until the searches are written, and raise any error from writing them.

        Args:
            seconds_left: Returns how long the wait may still take, or None for no limit.

        Raises:
            TimeoutError: If that time runs out.
        """
        while self._batches:
            if not self._searches.is_idle_within(seconds_left()):
                raise TimeoutError
            self._batches[0]()
            del self._batches[0]

    def catch_up(self, folder: Path, seconds_left: Callable[[], float]) -> None:
        """Write the queued searches now, if there is no process that writes them meanwhile."""
        if self._in_process:
            self.write_searches(folder)
            with suppress(Exception):  # The batch stays queued, and the last wait reports it.
                self.wait_for_searches(seconds_left)

    def draw_report(self, folder: Path) -> Callable[[], None]:
        """Start drawing the folder's report, and return a function that waits for it."""
        return self._report.submit(_draw_report, folder)

    def close(self) -> None:
        """Stop at once, whatever is still running."""
        self._report.close()
        self._searches.close()


class _Runner:
    """A queue of tasks for one process, which starts with the first task, or for this process."""

    def __init__(self, in_process: bool) -> None:
        self._pool = None if in_process else process_pool(1)
        self._latest: futures.Future[None] | None = None

    @property
    def is_busy(self) -> bool:
        return self._latest is not None and not self._latest.done()

    def is_idle_within(self, seconds: float | None) -> bool:
        """Wait for the process's tasks for at most this long, and return whether they have ended.

        Without a process they have not begun, and this returns whether there is time to begin.
        """
        if self._latest is None:
            return seconds is None or seconds > 0
        return bool(futures.wait([self._latest], seconds).done)

    def submit(self, task: Callable[..., None], *arguments: Any) -> Callable[[], None]:
        """Start a task, and return a function that waits for it and raises its error.

        Without a process, or if that has been killed, the function runs the task itself.
        """
        run_here = partial(task, *arguments)
        if self._pool is None:
            return run_here
        try:
            self._latest = future = self._pool.submit(task, *arguments)
        except loky.BrokenProcessPool:
            return run_here

        def wait() -> None:
            try:
                future.result()
            except loky.BrokenProcessPool:
                run_here()

        return wait

    def close(self) -> None:
        if self._pool:
            is_busy = self.is_busy
            self._pool.shutdown(wait=is_busy, kill_workers=is_busy)
            self._pool = None


def _write_searches(runs: "list[Run]", folder: Path) -> None:
    from study.tracking.optuna_store import write_searches

    write_searches(runs, folder)


def _draw_report(folder: Path) -> None:
    from study.analysis.selection import Selection
    from study.report.build import build_report
    from study.store.folder import StudyFolder

    build_report(Selection([StudyFolder.existing(folder)]), folder / "report")
