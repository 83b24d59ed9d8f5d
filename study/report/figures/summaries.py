"""The numbers that figures plot: the leaderboard, and curves that are summarised over seeds."""

import math
from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from study.analysis.leaderboard import Leaderboard, Row, leaderboard
from study.analysis.problem import Problem
from study.methods import CHANCE, NO_DROPOUT, method_for, split_name
from study.metrics import METRICS

_MOST_CURVES = 6
_BOARDS: WeakKeyDictionary[Problem, Leaderboard] = WeakKeyDictionary()


def board_of(problem: Problem) -> Leaderboard:
    """Return the problem's leaderboard, which is computed once for all of its figures."""
    if problem not in _BOARDS:
        _BOARDS[problem] = leaderboard(problem)
    return _BOARDS[problem]


def scored_rows(problem: Problem) -> list[Row]:
    """Return the leaderboard's rows that have a score to plot, from the best to the worst."""
    return [row for row in board_of(problem).rows if math.isfinite(row.score.mean)]


def for_one_panel(problem: Problem, table: pd.DataFrame) -> pd.DataFrame:
    """Return the table's rows for as many methods as one panel can show.

    The first places go to the methods of the three answers, the user's own, the other learned
    ones, and the best without dropout. Methods that the report's options name are all shown.
    """
    shown = [method for method in problem.finished if method != CHANCE] or problem.finished
    if len(shown) > _MOST_CURVES and not problem.selection.options.methods:
        scores = problem.results.groupby("method")[problem.metric].mean()
        best_first = (METRICS[problem.metric].sign * scores).sort_values().index
        without_dropout = [method for method in best_first if method_for(method).rule == "off"]
        if NO_DROPOUT in shown:  # Its network is not shown a second time, uncalibrated.
            uncalibrated, _ = split_name(NO_DROPOUT)
            without_dropout = [method for method in without_dropout if method != uncalibrated]
        learned = without_steps(problem.learned)
        by_priority = [*problem.pair, NO_DROPOUT, *problem.own, *learned, *without_dropout]
        distinct = [m for m in dict.fromkeys(by_priority) if m in shown and not problem.is_echo(m)]
        shown = distinct[:_MOST_CURVES]
    return table[table.method.isin(shown)]


def without_steps(methods: Iterable[str]) -> list[str]:
    """Return the methods without a post-hoc step, which changes neither rates nor trials."""
    return [method for method in methods if not split_name(method)[1]]


def on_shared_seeds(table: pd.DataFrame, by: str | list[str] = "method") -> pd.DataFrame:
    """Keep the seeds that every group has, or all of them if the groups share none.

    Splits differ more than methods do, so curves over different seeds cannot be compared.
    """
    seeds = [set(group) for _, group in table.groupby(by).seed]
    shared = set.intersection(*seeds) if seeds else set()
    return table[table.seed.isin(shared)] if shared else table


def means(table: pd.DataFrame, by: list[str], column: str) -> pd.DataFrame:
    """Return each group's mean as `value`, with `low` and `high` one standard error from it."""
    groups = table[np.isfinite(table[column])].groupby(by, sort=False)[column]
    mean, error = groups.mean(), groups.sem()
    ends = {"low": mean - error, "high": mean + error}
    return pd.DataFrame({"value": mean, **ends, "seeds": groups.count()}).reset_index()


def medians(table: pd.DataFrame, by: list[str], column: str) -> pd.DataFrame:
    """Return each group's median as `value`, with its quartiles as `low` and `high`."""
    groups = table[np.isfinite(table[column])].groupby(by, sort=False)[column]
    ends = {"low": groups.quantile(0.25), "high": groups.quantile(0.75)}
    return pd.DataFrame({"value": groups.median(), **ends, "seeds": groups.count()}).reset_index()


def floored(summary: pd.DataFrame, lowest: float) -> pd.DataFrame:
    """Return a summary with no value below the lowest that its axis shows."""
    return summary.assign(**{c: summary[c].clip(lower=lowest) for c in ("value", "low", "high")})
