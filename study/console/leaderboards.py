"""Prints the leaderboards of a study, one under the other and in the same columns."""

from collections.abc import Sequence

from datamodules.core.names import counted
from study.analysis.leaderboard import (
    ADJUSTED_NOTE,
    CALIBRATION,
    COMPUTE_NOTE,
    Leaderboard,
    Row,
    Score,
    leaderboard,
)
from study.analysis.problem import Problem
from study.console.output import say, say_table
from study.metrics import METRICS
from study.report.numbers import MISSING, Estimate, rate_range, score_texts, significant

_TOTAL_ROWS, _MIN_ROWS_EACH = 20, 4
"""The rows that all leaderboards share, so that they fit a screen, and the fewest for one."""


def show_leaderboards(problems: Sequence[Problem], verbose: bool) -> None:
    """Print each problem's leaderboard, and one note on how to read them.

    Args:
        verbose: Whether to print every method, even where that takes more than a screen.
    """
    boards = [leaderboard(problem) for problem in problems]
    most_rows = max(_MIN_ROWS_EACH, _TOTAL_ROWS // len(boards))
    shown = [
        board.rows if verbose else _chosen_rows(board, problem.pair, most_rows)
        for board, problem in zip(boards, problems, strict=True)
    ]
    has_seed_column = any(len({_seeds(row) for row in rows}) > 1 for rows in shown)

    lines: list[list[str]] = []
    headings = []
    for board, rows in zip(boards, shown, strict=True):
        heading = _heading(board, rows, has_seed_column)
        lines += [[""] * len(heading), heading]
        headings.append(len(lines) - 1)
        cells = _cells(board)
        for row in rows:
            seed_cell = [_seeds(row)] if has_seed_column else []
            lines.append([*cells[row.method], *seed_cell])
    say_table(lines, text_columns=[0], bold_rows=headings)

    say(f"\n{_legend([row for rows in shown for row in rows])}")
    if not verbose:
        hidden = sum(len(board.rows) for board in boards) - sum(map(len, shown))
        more_rows = f"{counted(hidden, 'more row')}, " if hidden else ""
        say(f"--verbose adds {more_rows}what each method is, the evidence and the diagnostics.")


def _chosen_rows(board: Leaderboard, pair: Sequence[str], most_rows: int) -> list[Row]:
    """Return the rows to show: the best, the recommended, the compared pair, and the next best."""
    recommended = [row.method for row in board.rows if row.recommended]
    by_rank = [row.method for row in board.rows]
    wanted = list(dict.fromkeys([by_rank[0], *recommended, *pair, *by_rank]))[:most_rows]
    return [row for row in board.rows if row.method in wanted]


def _heading(board: Leaderboard, rows: Sequence[Row], has_seed_column: bool) -> list[str]:
    title = board.name
    if not has_seed_column:
        first = rows[0]
        has_all_seeds = first.seeds == first.planned_seeds
        seeds = counted(first.seeds, "seed") if has_all_seeds else f"{_seeds(first)} seeds"
        title += f", {seeds}"
    headline = METRICS[board.headline_metric].label if board.headline_metric else ""
    heading = [
        title,
        METRICS[board.metric].label,
        headline,
        "Calib.",
        "Seconds",
        "Compute",
        "Rates",
    ]
    return [*heading, "Seeds"] if has_seed_column else heading


def _cells(board: Leaderboard) -> dict[str, list[str]]:
    """Return the cells of each method, with the same digits as in the report."""
    rows = board.rows
    scores = score_texts([Estimate(*row.score) for row in rows], board.metric)
    headlines = _means([row.headline for row in rows], board.headline_metric)
    calibrations = _means([row.calibration for row in rows], CALIBRATION)
    cells = {}
    for row, *texts in zip(rows, scores, headlines, calibrations, strict=True):
        marker = ">" if row.recommended else " "
        label = f"{row.label} *" if row.adjusted else row.label
        cells[row.method] = [
            f"{marker}{row.rank or MISSING:>2} {label}",
            *texts,
            "<0.01" if row.seconds < 0.01 else significant(row.seconds, 2),
            significant(row.compute, 2),
            rate_range(row.rates.values()).replace(" to ", "-") if row.rates else MISSING,
        ]
    return cells


def _means(scores: Sequence[Score], metric: str | None) -> list[str]:
    """Return scores without their errors, for which there is no room."""
    if metric is None:
        return [""] * len(scores)
    texts = score_texts([Estimate(*score) for score in scores], metric)
    return [text.partition(" ± ")[0] for text in texts]


def _seeds(row: Row) -> str:
    if row.seeds == row.planned_seeds:
        return str(row.seeds)
    return f"{row.seeds} of {row.planned_seeds}"


def _legend(rows: Sequence[Row]) -> str:
    costs = "Costs are per seed, with every trial."
    if any(row.amortised for row in rows):
        costs += " Seeds that trained as one batch share its time."
    lines = [
        "> marks the recommended method. Scores are test means ± standard errors over the seeds.",
        "Calib. is the calibration error beyond chance. Rates are the lowest and highest layer's.",
        costs,
        COMPUTE_NOTE,
    ]
    if any(row.adjusted for row in rows):
        lines.append(f"* {ADJUSTED_NOTE}")
    return "\n".join(lines)
