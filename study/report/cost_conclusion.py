"""The finding that opens the page's section on cost: what the search took."""

from collections.abc import Sequence
from statistics import fmean

from datamodules.core.names import counted
from study.analysis.leaderboard import Leaderboard, Row
from study.analysis.problem import Problem
from study.methods import split_name
from study.report.conclusions import Boards, Conclusion, conclude, datasets_named
from study.report.numbers import listed, significant
from study.report.recommendation import quoted
from study.store.runs import BASE

_NOTHING = "No network has finished training, so there is no compute to compare."


def cost(boards: Boards) -> Conclusion:
    """Return what searching for the rate cost beside learning it, or else the range of costs."""
    details = []
    ratios: dict[str, list[float]] = {}
    compared = []
    networks: list[Row] = []
    for problem, board in boards:
        rows = [row for row in board.rows if row.seeds and row.compute > 0]
        sentences = [_range(problem, rows)]
        if searched := next(iter(_rows_of(rows, problem.searched)), None):
            learned = _rows_of(rows, problem.learned)
            learned = [row for row in learned if not split_name(row.method)[1]] or learned
            own = {quoted(problem, row.method): [searched.compute / row.compute] for row in learned}
            sentences = _search(problem, searched, own)
            for name, ratio in own.items():
                ratios.setdefault(name, []).extend(ratio)
            if own:
                compared.append(problem.name)
        details.append((problem.name, [*sentences, *_of_recommended(problem, board)]))
        networks += rows
    summary = _NOTHING
    if ratios:
        summary = (
            f"On {datasets_named(compared)}, searching for the dropout rate took {_times(ratios)}."
        )
    elif networks:
        summary = f"The networks took {_span([row.compute for row in networks])} times the compute "
        summary += "of the cheapest single training."
    return conclude(boards, summary, details)


def _rows_of(rows: Sequence[Row], methods: Sequence[str]) -> list[Row]:
    return [row for method in methods for row in rows if row.method == method]


def _times(ratios: dict[str, list[float]]) -> str:
    """Return a search's compute as a multiple of each learned method's."""
    return listed([f"{_span(each)} times the compute of {name}" for name, each in ratios.items()])


def _search(problem: Problem, searched: Row, ratios: dict[str, list[float]]) -> list[str]:
    runs = [run for run in problem.runs if run.arm.condition == BASE and run.status == "ok"]
    trials = round(fmean(len(run.trials) for run in runs if run.arm.method == searched.method))
    sentence = (
        f"{quoted(problem, searched.method)} ran {counted(trials, 'trial')} and took "
        f"{_spent(searched)} per seed"
    )
    sentences = [f"{sentence}, which is {_times(ratios)}." if ratios else f"{sentence}."]
    if float(significant(searched.compute, 2).replace(",", "")) > trials:
        sentences.append(
            "That is over one training a trial, since it counts validating with several dropout "
            "samples, and any further training."
        )
    return sentences


def _range(problem: Problem, rows: Sequence[Row]) -> str:
    if not rows:
        return _NOTHING
    cheapest = min(rows, key=lambda row: row.compute)
    costliest = max(rows, key=lambda row: row.compute)
    sentence = f"{quoted(problem, costliest.method)} took {_spent(costliest)} per seed"
    if cheapest is costliest:
        return f"{sentence}."
    return f"{sentence}, and {quoted(problem, cheapest.method)}, the cheapest, {_spent(cheapest)}."


def _of_recommended(problem: Problem, board: Leaderboard) -> list[str]:
    row = next((row for row in board.rows if row.recommended), None)
    if not row:
        return []
    spent = f"took {_spent(row)}" if row.compute > 0 else "trains no network"
    return [f"The recommended {quoted(problem, row.method)} {spent}."]


def _spent(row: Row) -> str:
    seconds = "under 0.01" if row.seconds < 0.01 else significant(row.seconds, 2)
    return f"the compute of {significant(row.compute, 2)} trainings ({seconds} s)"


def _span(values: Sequence[float]) -> str:
    low, high = significant(min(values), 2), significant(max(values), 2)
    return low if low == high else f"{low} to {high}"
