"""The table of one dataset: its methods from the best to the worst."""

import math

from study.analysis.leaderboard import Leaderboard, Row, compute_note
from study.analysis.problem import Problem
from study.metrics import METRICS
from study.report import columns
from study.report.formats import Cell, Table
from study.report.numbers import MISSING, rate_range


def leaderboard_table(problem: Problem, board: Leaderboard) -> Table:
    """Return a table with each method's scores, cost, rates and seeds."""
    selection, results, metrics = problem.selection, problem.results, board.shown_metrics
    arms = {arm.method: arm for arm in problem.base_arms}
    groups = [results[results.method == row.method] for row in board.rows]
    ended_well = [runs[runs.status == "ok"] for runs in groups]
    scored = [columns.score_cells(ended_well, metric) for metric in metrics]
    rows: list[list[Cell | str]] = [
        [
            columns.method_cell(selection, row.method),
            Cell(str(row.rank), row.rank) if row.rank else Cell(MISSING, math.nan),
            *scores,
            columns.number_cell(row.compute),
            columns.seconds_cell(selection, good),
            _rates_cell(row),
            columns.seeds_text(arms[row.method], runs),
        ]
        for row, runs, good, *scores in zip(board.rows, groups, ended_well, *scored, strict=True)
    ]
    header = ["Method", "Rank", *map(columns.heading, metrics)]
    header += ["Compute", "Seconds", "Dropout rate", "Seeds"]
    note = (
        f"{columns.SCORE_NOTE} Cost is per seed, with every trial. {compute_note(problem)} "
        "Rates are the saved models' medians over seeds, as a range over the layers."
    )
    if problem.inference == "mean":
        note += " Dropout is off at test time."
    if any(row.seeds and not row.rank for row in board.rows):
        note += " A method that was passed over for its failed seeds has no rank."
    note += columns.adjusted_note(rows) + columns.time_note(selection, results)
    title = f"Methods on {problem.name}, ranked by test {METRICS[board.metric].label}"
    return Table(f"leaderboard-{problem.stem}", title, header, rows, 1, note, not_in_latex=["Rank"])


def _rates_cell(row: Row) -> Cell:
    if not row.rates:
        return Cell("none" if row.seeds else MISSING, span=(math.nan, math.nan))
    rates = row.rates.values()
    return Cell(rate_range(rates), span=(min(rates), max(rates)))
