"""Prints paragraphs, tables and command lines. This module loads no heavy library."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

WIDTH = 100
PATIENCE_SECONDS = 60.0
"""The time without progress after which the console says what it is waiting for."""
_NARROWEST_TEXT = 14  # A table's column of text is never wrapped to less than this width.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(
    text: str = "", *, first: str = "", bold: bool = False, error: bool = False, wrap: bool = True
) -> None:
    """Print text, wrapped between words.

    A line that is indented stays whole, so that a command or a traceback can be copied.

    Args:
        first: A prefix for the first line, such as a bullet. Later lines are indented to match.
        bold: Whether a terminal shows it in bold.
        error: Whether it goes to the standard error.
        wrap: Whether to wrap it at all. A line with a link is easier to use in one piece.
    """
    stream = sys.stderr if error else sys.stdout
    rest = " " * len(first)
    wrapper = textwrap.TextWrapper(
        _width(stream), first, rest, break_long_words=False, break_on_hyphens=False
    )
    lines = []
    for line in _visible(text).split("\n"):
        if line.startswith(" ") or not (line and wrap):
            lines.append(f"{wrapper.initial_indent}{line}".rstrip())
        else:
            lines += wrapper.wrap(line)
        wrapper.initial_indent = rest
    whole = "\n".join(lines)
    _write(typer.style(whole, bold=True) if bold and stream.isatty() else whole, stream)


def say_table(
    rows: Sequence[Sequence[str]], text_columns: Collection[int], bold_rows: Collection[int] = ()
) -> None:
    """Print rows in columns. If they are too wide, the text wraps and the numbers stay whole.

    Args:
        text_columns: The indices of the columns that are aligned left. The others hold numbers.
        bold_rows: The indices of the rows that are headings.
    """
    cells = [[_visible(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    available, gap_count = _width(sys.stdout), len(widths) - 1
    gap = 2 if sum(widths) + 2 * gap_count <= available else 1
    while sum(widths) + gap * gap_count > available:
        widest = max(text_columns, key=lambda index: widths[index])
        if widths[widest] <= _NARROWEST_TEXT:
            break
        widths[widest] -= 1

    table = Table.grid(padding=(0, gap))
    for index, width in enumerate(widths):
        justify_left = index in text_columns
        table.add_column(justify="left" if justify_left else "right", width=width, overflow="fold")
    for index, row in enumerate(cells):
        table.add_row(*map(Text, row), style="bold" if index in bold_rows else None)
    drawing = Console(width=sum(widths) + gap * gap_count, force_jupyter=False)
    with drawing.capture() as drawn:
        drawing.print(table)
    _write("\n".join(line.rstrip() for line in drawn.get().splitlines()), sys.stdout)


def live_terminal() -> Console | None:
    """Return a console that can show a spinner or a bar, or None in a pipe or a notebook."""
    terminal = Console(markup=False, highlight=False, emoji=False, width=_width(sys.stdout))
    # In a notebook, anything that moves needs ipywidgets, and warns at every frame without it.
    return terminal if terminal.is_terminal and not terminal.is_jupyter else None


@contextmanager
def waiting(task: str, spinner: bool = True) -> Iterator[None]:
    """Name a slow task while it runs, with a reminder after a minute, two, four and so on.

    Args:
        task: What is being done, such as "Loading the data".
        spinner: Whether a terminal also shows a spinner. It would garble a task's own progress bar.
    """
    has_ended = threading.Event()

    def remind() -> None:
        waited, next_reminder = 0.0, PATIENCE_SECONDS
        while not has_ended.wait(next_reminder - waited):
            waited, next_reminder = next_reminder, 2 * next_reminder
            say(f"{task} has not ended after {in_words(waited)}.")

    threading.Thread(target=remind, daemon=True).start()
    terminal = live_terminal() if spinner else None
    try:
        with terminal.status(Text(_visible(task))) if terminal else nullcontext():
            yield
    finally:
        has_ended.set()


def in_words(seconds: float) -> str:
    """Return a length of time in a unit that suits it, such as "3 minutes"."""
    units = (("days", 86_400), ("hours", 3_600), ("minutes", 60), ("seconds", 1))
    unit, size = next((pair for pair in units if seconds >= 2 * pair[1]), units[-1])
    return f"{seconds / size:,.0f} {unit}"


def command(*words: str | Path) -> str:
    """Return a command line to suggest to the user, in the form that they started this program."""
    python = Path(sys.executable)
    if sys.argv[0].endswith("run_study.py"):
        return _quoted([_on_path("python", python), sys.argv[0], *map(str, words)])
    return _quoted([_on_path("run-study", python.with_name("run-study")), *map(str, words)])


def command_to_open(path: Path) -> str:
    """Return the command line that opens a file in its usual program."""
    opener = {"darwin": "open", "win32": "start"}.get(sys.platform, "xdg-open")
    return _quoted([opener, str(path)])


def _write(text: str, stream: TextIO) -> None:
    try:
        typer.echo(text, file=stream)
    except BrokenPipeError:
        # The reader has left, as `head` does. That is no reason to give up a study.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _width(stream: TextIO) -> int:
    return min(WIDTH, shutil.get_terminal_size((WIDTH, 0)).columns) if stream.isatty() else WIDTH


def _visible(text: str) -> str:
    """Escape control characters, so that a name from a user's file cannot steer the terminal."""
    return _CONTROL_CHARACTER.sub(lambda found: repr(found[0])[1:-1], text.replace("\r\n", "\n"))


def _quoted(words: list[str]) -> str:
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def _on_path(name: str, path: Path) -> str:
    """Return the bare name if the shell would find this program by it, or else its path."""
    if shutil.which(name) == str(path) or not path.exists():
        return name
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
