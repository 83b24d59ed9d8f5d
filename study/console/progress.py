"""Shows a study's progress, and says so when a job seems to have stalled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from study.analysis.labels import method_label
from study.console import output
from study.core.requests import FitRequest
from study.scheduling.scheduler import Job
from study.scheduling.time_estimator import Outlook
from study.store.runs import Arm

_SHARE_PER_LINE = 0.1
_MOST_SECONDS_PER_LINE = 600
"""In a pipe, a long study prints another line once its time left has fallen by this much."""


@contextmanager
def showing_progress(budget: str | None = None) -> Iterator[Callable[[Outlook, Arm], None]]:
    """Yield a function that updates a progress bar, or in a pipe prints a line now and then.

    Args:
        budget: The study's time limit, if it has one. Progress is then the used share of it.
    """
    measure = f"of budget={budget} used" if budget else "trained"
    terminal = output.live_terminal()
    text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    bar = Progress(BarColumn(20), text, console=terminal, transient=True, disable=not terminal)
    task = bar.add_task("Starting", total=1)
    printed: Outlook | None = None

    def update(outlook: Outlook, arm: Arm) -> None:
        nonlocal printed
        roughly = "about" if outlook.is_timed else "perhaps"
        left = timedelta(seconds=round(outlook.seconds))
        line = f"{outlook.share:.0%} {measure}, {roughly} {left} left ({_name(arm)})"
        if terminal:
            bar.update(task, completed=outlook.share, description=line)
        elif _is_news(outlook, printed):
            printed = outlook
            output.say(line)

    with bar:
        yield update


class SilenceAlarm:
    """A warning for jobs that have reported no progress for a long time.

    Such a job may only be slow, as a large network's validation is. So each warning doubles the
    time until the next one, for that kind of work on that dataset and model.
    """

    def __init__(self) -> None:
        self._patience: dict[tuple[str, str, bool], float] = {}

    def check(self, job: Job, silent_seconds: float) -> None:
        """Print a message if the job has been silent for longer than is usual so far."""
        arm, is_training = job.planned.arm, isinstance(job.requests[0], FitRequest)
        kind = arm.dataset, arm.model, is_training
        if silent_seconds < self._patience.get(kind, output.PATIENCE_SECONDS):
            return
        is_first = not self._patience
        self._patience[kind] = 2 * silent_seconds
        work = "training" if is_training else "testing"
        message = f"No progress for {output.in_words(silent_seconds)} in {work} {_name(arm)}"
        message += f" (seed {job.seed})."
        if is_first:
            message += " It is slow or it hangs. Ctrl-C stops the study, and keeps finished work."
        output.say(message)


def _is_news(outlook: Outlook, printed: Outlook | None) -> bool:
    """Return whether the outlook differs enough from the last printed one to get its own line."""
    if printed is None:
        return outlook.share >= _SHARE_PER_LINE or outlook.seconds >= _MOST_SECONDS_PER_LINE
    return (
        abs(outlook.share - printed.share) >= _SHARE_PER_LINE
        or (outlook.share == 1 and printed.share < 1)
        or printed.seconds - outlook.seconds >= _MOST_SECONDS_PER_LINE
    )


def _name(arm: Arm) -> str:
    return f"{arm.dataset}: {method_label(arm.method)}"
