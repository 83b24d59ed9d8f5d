"""Writes the regrets as tables in Markdown, with a row for each task."""

from collections.abc import Callable, Mapping, Sequence
from statistics import mean
from typing import NamedTuple

import pandas as pd

from benchmarks.markdown import markdown_table
from benchmarks.regret.measures import Regret, odds_spread, regrets
from benchmarks.regret.tasks import GUESSES, HELDOUT, OTHER_STARTS, USUAL_START, Contender, Task
from study.core.records import Inference


def _column(contender: Contender) -> str:
    if contender.method == "fixed":
        return f"guess {contender.p:g}"
    if contender.method == HELDOUT and contender.p != USUAL_START:
        return f"From {contender.p:g}"
    return contender.method


_GUESSES = [_column(Contender("fixed", rate)) for rate in GUESSES]
_METHODS = [*_GUESSES, "search", "late", "concrete", HELDOUT]
_STARTS = [_column(Contender(HELDOUT, start)) for start in OTHER_STARTS]


class _TaskResult(NamedTuple):
    name: str
    is_development: bool
    by_column: dict[str, Regret]
    grid: dict[float, float]
    """The mean regret of each fixed rate."""
    odds_spread: float | None

    @property
    def title(self) -> str:
        return f"{self.name}*" if self.is_development else self.name

    def cells(self, columns: Sequence[str]) -> list[str]:
        """Return the regrets in these columns. A method that has not run has an empty cell."""
        found = (self.by_column.get(column) for column in columns)
        return [f"{each.mean:z.3f} ± {each.error:.3f}" if each else "" for each in found]


def tables(
    results: Mapping[str, pd.DataFrame], tasks: Mapping[str, Task], inference: Inference
) -> list[str]:
    """Return the tables of the methods, of the held-out rule's other starts, and of the grids.

    They hold the tasks in `results` whose grid is whole. Without such a task there is no table.
    """
    finished = []
    for name, rows in results.items():
        task = tasks[name]
        if found := regrets(rows, task, inference):
            by_column = {_column(contender): regret for contender, regret in found.items()}
            grid = {rate: found[Contender("fixed", rate)].mean for rate in task.grid}
            spread = odds_spread(rows, inference)
            finished.append(_TaskResult(name, task.is_development, by_column, grid, spread))
    if not finished:
        return []
    return [_methods_table(finished), _starts_table(finished), _grids_table(finished)]


def _methods_table(tasks: Sequence[_TaskResult]) -> str:
    lines = []
    for task in tasks:
        best_rate = min(task.grid, key=task.grid.__getitem__)
        lines.append([task.title, f"{best_rate:g}", *task.cells(_METHODS)])
    held_out = [task for task in tasks if not task.is_development]
    summaries = {
        "Mean": _summary(tasks, _METHODS, _mean_regret),
        "Mean without the starred": _summary(held_out, _METHODS, _mean_regret),
        "Worst": _summary(tasks, _METHODS, _worst_regret),
        "Most compute": _summary(tasks, _METHODS, _most_compute),
    }
    lines += [[f"**{title}**", "", *cells] for title, cells in summaries.items()]
    return markdown_table(["Task", "Best rate", *_METHODS], lines)


def _starts_table(tasks: Sequence[_TaskResult]) -> str:
    lines = []
    for task in tasks:
        spread = "" if task.odds_spread is None else f"{task.odds_spread:.1f}"
        lines.append([task.title, *task.cells(_STARTS), spread])
    lines.append(["**Mean**", *_summary(tasks, _STARTS, _mean_regret), ""])
    return markdown_table(["Task", *_STARTS, "Spread of the odds"], lines)


def _grids_table(tasks: Sequence[_TaskResult]) -> str:
    lines = []
    for task in tasks:
        points = (f"{rate:g}: {regret:.3f}" for rate, regret in task.grid.items())
        lines.append([task.title, ", ".join(points)])
    return markdown_table(["Task", "Regret of each fixed rate"], lines, text_columns=2)


def _summary(
    tasks: Sequence[_TaskResult], columns: Sequence[str], summarise: Callable[[list[Regret]], str]
) -> list[str]:
    """Summarise each column over the tasks on which its method has run."""
    cells = []
    for column in columns:
        found = [task.by_column[column] for task in tasks if column in task.by_column]
        cells.append(summarise(found) if found else "")
    return cells


def _mean_regret(found: list[Regret]) -> str:
    return f"{mean(each.mean for each in found):z.3f}"


def _worst_regret(found: list[Regret]) -> str:
    return f"{max(each.mean for each in found):z.3f}"


def _most_compute(found: list[Regret]) -> str:
    return f"{max(each.compute for each in found):.1f}"
