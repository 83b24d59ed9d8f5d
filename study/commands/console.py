"""Prints all that a run says in the terminal."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path

import rich.box
import rich.table
from rich.console import Console
from rich.padding import Padding
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.text import Text

from datamodules.core.names import named
from study.analysis.problem import problems
from study.analysis.selection import Selection
from study.config.keys import as_typed
from study.report.description import answers_table
from study.report.findings import findings
from study.report.formats import Table
from study.report.recommendation import advice
from study.report.tables import headline_tables
from study.report.verdicts import remarks, statements
from study.scheduling.time_estimator import Outlook
from study.scheduling.workload import Workload
from study.store.deployed import DEPLOYED, read_deployed_card
from study.store.folder import StudyFolder
from study.store.runs import Manifest


def console() -> Console:
    """Return a console without markup, since names and paths are the user's own text.

    In a pipe it is wide, so that tables are not wrapped.
    """
    return Console(
        markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160
    )


def say(text: str = "") -> None:
    """Print a line, and leave its wrapping to the terminal."""
    console().print(text, soft_wrap=True)


def command(*words: str | Path) -> str:
    """Return a command line with these arguments, in the form that started this program."""
    python = Path(sys.executable)
    if sys.argv[0].endswith("run_study.py"):
        return _quoted([_on_path("python", python), sys.argv[0], *map(str, words)])
    return _quoted([_on_path("run-study", python.with_name("run-study")), *map(str, words)])


def announce(
    manifest: Manifest,
    folder: StudyFolder,
    loads: Sequence[Workload],
    notes: Mapping[str, Sequence[str]],
) -> None:
    """Print what is about to train, and what has changed since the folder's last run."""
    for problem, sentences in notes.items():
        say(f"{problem}: " + "\n  ".join(sentences))
    reused, to_train = (sum(getattr(load, n) for load in loads) for n in ("reused", "to_train"))
    runs = sum(len(arm.runs) for arm in (*manifest.arms, *manifest.gap_arms))
    say(f"Study {manifest.name} in {folder.path}: {runs:,} runs.")
    say(f"Trainings: {reused:,} to reuse, {to_train:,} to train.")
    if previous := folder.previous:
        for key, value in manifest.config.items():
            if (before := previous.config.get(key, value)) != value:
                say(f"Changed {key}: {as_typed(before)} -> {as_typed(value)}")
        for name, info in manifest.datasets.items():
            known = previous.datasets.get(name)
            if known and previous.comparable(known.digest) != manifest.comparable(info.digest):
                upgraded = previous.format < manifest.format
                how = ", or how it is read and split" if upgraded else ""
                say(f"Changed the data of {name}{how}.")
    if superseded := folder.superseded_by(manifest):
        datasets = named(list(dict.fromkeys(run.arm.dataset for run in superseded)))
        say(
            f"Runs of an earlier release that this plan no longer uses: {len(superseded):,}, on "
            f"{datasets}. Their results and models stay in the study folder {folder.snapshot}."
        )
    for path in folder.damaged:
        lost = "What it held counts as missing; the file can be deleted."
        say(f"Cannot read {path}. {lost if path.parent != folder.path else 'It is written anew.'}")
    for path in folder.weights.damaged:
        say(f"{path} is damaged, so it is not used. Weights without another copy train again.")


def show_plan(loads: Sequence[Workload]) -> None:
    """Print a table with each arm's budget, and how many of its fits are still to train."""
    header = ["Dataset", "Model", "Method", "Condition", "Seeds"]
    header += ["Steps", "Batch", "Reuse", "Train"]
    rows = []
    for load in loads:
        arm = load.planned.arm
        budget = (arm.settings.get(f"train.{key}", 0) for key in ("steps", "batch_size"))
        numbers = (len(arm.runs), *budget, load.reused, load.to_train)
        rows.append([*arm.series, arm.shift or arm.condition, *(f"{n:,}" for n in numbers)])
    show(Table("plan", "Plan", header, rows, labels=4))


def show_forecast(seconds: float, workers: int) -> None:
    """Print the estimated time, in a unit that suits it."""
    units = (("days", 86_400), ("hours", 3_600), ("minutes", 60), ("seconds", 1))
    unit, size = next((pair for pair in units if seconds >= 2 * pair[1]), units[-1])
    say(
        f"\nEstimated time: about {seconds / size:,.0f} {unit} with {workers} "
        f"worker{'s' * (workers > 1)}, from a few timed steps. Any pruning will shorten it."
    )


def show(table: Table) -> None:
    """Print one of the report's tables."""
    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, name in enumerate(table.header):
        drawn.add_column(name, justify="left" if place < table.labels else "right", overflow="fold")
    for row, starts_group in table.grouped_rows():
        if starts_group and drawn.row_count and table.labels < len(table.header):
            drawn.add_section()
        drawn.add_row(*(Text(cell.text, style="bold" if cell.bold else "") for cell in row))
    say(f"\n{table.title}")
    console().print(drawn)
    if table.note:
        console().print(table.note, style="dim")


def conclude(selection: Selection, folder: Path, server_link: str | None) -> None:
    """Print the results, the cause of any crash, how to see more, and last what to use."""
    show_summary(selection)
    crashes = {r.error for run in selection.all_runs for r in run.records if r.error}
    for cause in sorted({error.strip().splitlines()[-1] for error in crashes}):
        say(f"\nA training failed, and the next run will try it again: {cause}")
    _show_deployed(selection, folder)
    opener = {"darwin": "open", "win32": "start"}.get(sys.platform, "xdg-open")
    say(f"\nOpen the report:    {_quoted([opener, str(folder / 'report' / 'index.html')])}")
    on_the_web = server_link and server_link.startswith("http")
    say(f"Open the MLflow UI: {server_link if on_the_web else command('ui', folder)}")
    show_recommendations(selection)


def show_recommendations(selection: Selection) -> None:
    """Print which method to use for each dataset and model, and why."""
    say("\nRecommendation")
    for problem in problems(selection):
        headline, sentences = advice(problem)
        console().print(f"{problem.name}: {headline}", style="bold")
        console().print(Padding(" ".join(sentences), (0, 0, 0, 2), expand=False))


def _show_deployed(selection: Selection, folder: Path) -> None:
    """Print each model to deploy, and where it is."""
    for problem in problems(selection):
        path = folder / DEPLOYED / problem.stem
        if card := read_deployed_card(path):
            say(f"\n{card.summary} It is in {path}, and `predict` and `load_model` use it.")


def show_summary(selection: Selection) -> None:
    """Print the headline tables, the diagnostics and the verdicts."""
    for table in headline_tables(selection):
        show(table)
    if found := findings(selection):
        say("\nDiagnostics")
    for finding in found:
        console().print(f"- {finding.summary} {finding.advice}")
    said = {
        problem.name: (statements(problem), remarks(problem)) for problem in problems(selection)
    }
    for name, (answers, more) in said.items():
        say(f"\n{name}")
        for each in answers:
            console().print(f"- {each.question} {each.headline}. {' '.join(each.sentences)}")
        for remark in more:
            console().print(f"- {remark}")
    show(answers_table({name: answers for name, (answers, _) in said.items()}))


def waiting(task: str) -> AbstractContextManager[object]:
    """Return a context that shows a spinner beside the name of this task."""
    terminal = console()
    # In a notebook, anything that moves needs ipywidgets, and warns at every frame without it.
    return nullcontext() if terminal.is_jupyter else terminal.status(task)


@contextmanager
def showing_progress() -> Iterator[Callable[[Outlook, str], None]]:
    """Give a function that updates a terminal's progress bar, or else prints a line for each 5%."""
    columns = BarColumn(), TaskProgressColumn(), "{task.fields[left]}"
    description = TextColumn("{task.description}", markup=False)
    terminal = console()
    live = terminal.is_terminal and not terminal.is_jupyter
    said = 0.0

    def update(outlook: Outlook, name: str) -> None:
        nonlocal said
        share, rough = outlook.share, "about" if outlook.is_timed else "perhaps"
        left = f"{rough} {timedelta(seconds=round(outlook.seconds))} left"
        bar.update(task, completed=share, description=name, left=left)
        if not live and (abs(share - said) >= 0.05 or share == 1 > said):
            said = share
            say(f"{share:4.0%} trained, {left} ({name})")

    with Progress(*columns, description, console=terminal, transient=True, disable=not live) as bar:
        task = bar.add_task("Starting", total=1, left="")
        yield update


def _quoted(words: list[str]) -> str:
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def _on_path(name: str, path: Path) -> str:
    """Return the bare name if the shell would find this program by it, or else its path."""
    if shutil.which(name) == str(path) or not path.exists():
        return name
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
