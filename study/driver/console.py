"""All that a run says in the terminal."""

import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table as RichTable
from rich.text import Text

from study.analysis.selection import Selection
from study.config.keys import as_typed
from study.execution.scheduler import Job
from study.execution.workload import Workload
from study.report.findings import findings
from study.report.formats import Table
from study.report.tables import headline_tables
from study.report.verdicts import answers
from study.store.folder import StudyFolder
from study.store.runs import BASE, Manifest


def console() -> Console:
    """Without markup, since names and paths are the user's text. A pipe gets unwrapped tables."""
    return Console(
        markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160
    )


def say(text: str = "") -> None:
    console().print(text, soft_wrap=True)


def command(*words: str | Path) -> str:
    """A command line that works as this program was started."""
    script = sys.argv[0].endswith("run_study.py")
    program = [_interpreter(), sys.argv[0]] if script else [_on_path("run-study")]
    return shlex.join([*program, *map(str, words)])


def announce(
    manifest: Manifest,
    folder: StudyFolder,
    loads: Sequence[Workload],
    notes: Mapping[str, Sequence[str]],
) -> None:
    for problem, sentences in notes.items():
        say(f"{problem}: " + "\n  ".join(sentences))
    reused, to_train = (sum(getattr(load, n) for load in loads) for n in ("reused", "to_train"))
    runs = sum(len(arm.runs) for arm in manifest.arms)
    say(f"Study {manifest.name} in {folder.path}: {runs:,} runs.")
    say(f"Trainings: {reused:,} to reuse, {to_train:,} to train.")
    if previous := folder.previous:
        for key, value in manifest.config.items():
            if (before := previous.config.get(key, value)) != value:
                say(f"Changed {key}: {as_typed(before)} -> {as_typed(value)}")
        for name, info in manifest.datasets.items():
            if previous.datasets.get(name, info).digest != info.digest:
                say(f"Changed the data of {name}.")
    for path in folder.damaged:
        say(f"Cannot read {path}. What it held counts as missing; the file can be deleted.")


def show_plan(loads: Sequence[Workload]) -> None:
    header = ["Dataset", "Model", "Method", "Condition", "Seeds"]
    header += ["Steps", "Batch", "Reuse", "Train"]
    rows = []
    for load in loads:
        arm = load.planned.arm
        budget = (arm.settings.get(f"train.{key}", 0) for key in ("steps", "batch_size"))
        numbers = (len(arm.runs), *budget, load.reused, load.to_train)
        rows.append(
            [arm.dataset, arm.model, arm.method, arm.condition, *(f"{n:,}" for n in numbers)]
        )
    show(Table("plan", "Plan", header, rows, labels=4))


def show_forecast(seconds: float, workers: int) -> None:
    units = (("days", 86_400), ("hours", 3_600), ("minutes", 60), ("seconds", 1))
    unit, size = next((pair for pair in units if seconds >= 2 * pair[1]), units[-1])
    say(
        f"\nEstimated time: about {seconds / size:,.0f} {unit} with {workers} "
        f"worker{'s' * (workers > 1)}, from a few timed steps. Pruning will save some of it."
    )


def show(grid: Table) -> None:
    table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column, name in enumerate(grid.header):
        table.add_column(name, justify="left" if column < grid.labels else "right", overflow="fold")
    for row, starts_group in grid.grouped_rows():
        if starts_group and table.row_count:
            table.add_section()
        table.add_row(*(Text(cell.text, style="bold" if cell.bold else "") for cell in row))
    say(f"\n{grid.title}")
    console().print(table)
    if grid.note:
        console().print(grid.note, style="dim")


def conclude(selection: Selection, folder: Path, server_link: str | None) -> None:
    show_summary(selection)
    crashes = {r.error for run in selection.runs for r in run.records if r.error}
    for cause in sorted({error.strip().splitlines()[-1] for error in crashes}):
        say(f"\nA training failed, and the next run will try it again: {cause}")
    opener = {"darwin": "open", "win32": "start"}.get(sys.platform, "xdg-open")
    say(f"\nOpen the report:    {shlex.join([opener, str(folder / 'report' / 'index.html')])}")
    on_the_web = server_link and server_link.startswith("http")
    say(f"Open the MLflow UI: {server_link if on_the_web else command('ui', folder)}")


def show_summary(selection: Selection) -> None:
    for grid in headline_tables(selection):
        show(grid)
    if found := findings(selection):
        say("\nDiagnostics")
    for finding in found:
        console().print(f"- {finding.summary} {finding.advice}")
    say("\nVerdict")
    for answer in answers(selection):
        console().print(f"- {answer.problem}: {answer.headline}. {' '.join(answer.sentences)}")


def waiting(task: str) -> AbstractContextManager[object]:
    return console().status(task)


class Tracker:
    """Progress in steps. In a pipe or a log, a line for each twentieth of the work."""

    def __init__(self, progress: Progress, total: int) -> None:
        self._progress, self._total = progress, total
        self._task = progress.add_task("Starting", total=total, left="")
        self._done, self._start = 0, time.monotonic()

    def update(self, done: int, job: Job) -> None:
        before, self._done = self._done, max(self._done, min(self._total, done))
        if not self._done:
            return
        seconds = (time.monotonic() - self._start) * (self._total - self._done) / self._done
        left = f"about {timedelta(seconds=round(seconds))} left"
        arm = job.planned.arm
        name = f"{arm.dataset} {arm.model} {arm.method}" + (
            "" if arm.condition == BASE else f" {arm.condition}"
        )
        self._progress.update(self._task, completed=self._done, description=name, left=left)
        if self._progress.disable and 20 * self._done // self._total > 20 * before // self._total:
            say(f"{self._done / self._total:4.0%} trained, {left} ({name})")


@contextmanager
def tracking_progress(total: int) -> Iterator[Tracker]:
    columns = BarColumn(), TaskProgressColumn(), "{task.fields[left]}"
    description = TextColumn("{task.description}", markup=False)
    terminal = console()
    live = terminal.is_terminal or terminal.is_jupyter
    with Progress(*columns, description, console=terminal, transient=True, disable=not live) as bar:
        yield Tracker(bar, total)


def _interpreter() -> str:
    return _on_path("python", Path(sys.executable))


def _on_path(name: str, path: Path | None = None) -> str:
    """The bare name if the shell would find this program by it, or else the program's path."""
    path = path or Path(sys.executable).with_name(name)
    if shutil.which(name) == str(path) or not path.exists():
        return name
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
