"""The tables of paired differences."""

from collections.abc import Sequence

from study.analysis.problem import Problem
from study.analysis.statistics import Comparison
from study.metrics import METRICS
from study.report.columns import heading, main_metrics, method_cell, number_cell
from study.report.formats import Cell, Table
from study.report.numbers import MISSING, significant, zero_if_negligible

_NOTE = (
    "Differences are paired by seed, and judged by an interval of the Bayesian correlated "
    "t-test (Benavoli et al. 2017). In simulations its level kept wrong verdicts under 5%, also "
    "with skewed errors and added seeds. "
    "On resampled splits it is wider than the customary standard "
    "error suggests, since the seeds' training sets overlap. On a fixed split, a verdict holds for "
    "that test set. Methods count as equivalent, or tied, only with three seeds or more, and only "
    "if the RMSE, accuracy or mIoU is no worse either."
)


def comparison_tables(problems: Sequence[Problem]) -> list[Table]:
    """Return a table for each main metric that has a region of equivalence."""
    metrics = [m for m in main_metrics(problems[0].selection) if METRICS[m].rope is not None]
    return [_comparison_table(problems, metric) for metric in metrics]


def _comparison_table(problems: Sequence[Problem], metric: str) -> Table:
    """Compare every learned method, and each of the user's own, with every other."""
    rows = [
        [problem.name, *_cells(problem, comparison, *pair, metric)]
        for problem in problems
        if problem.results[metric].notna().any()
        for pair in _pairs(problem)
        if (comparison := problem.compare(*pair, metric))
    ]
    header = ["Dataset", "Method", "Against", "Difference", "Interval", "Level"]
    header += ["P(better)", "P(equal)", "P(worse)", "Verdict", "Region"]
    note = (
        "Each difference is the method's score less that of the one it is set against. One that is "
        f"smaller than the Region (rope.{metric}) is treated as a tie. {_NOTE}"
    )
    title = f"Paired differences in {heading(metric)}"
    return Table(f"paired-{metric}", title, header, rows, 3, note)


def _pairs(problem: Problem) -> list[tuple[str, str]]:
    """Return each pair once. A user's own method comes first in its pairs."""
    learned, others = _learned(problem), _others(problem)
    own = [method for method in learned + others if method in problem.own]
    learned, others = ([m for m in methods if m not in own] for methods in (learned, others))
    pairs = [(method, against) for method in learned for against in others]
    for place, method in enumerate(own):
        pairs += [(method, against) for against in (*learned, *others, *own[place + 1 :])]
    return pairs


def _learned(problem: Problem) -> list[str]:
    """Return the learned methods, except those whose conformal step repeats another's scores."""
    return [m for m in problem.learned if m == problem.learned[0] or not problem.is_echo(m)]


def _others(problem: Problem) -> list[str]:
    others = problem.searched + problem.methods("control") + problem.methods("reference")
    return [method for method in others if not problem.is_echo(method)]


def _cells(
    problem: Problem, comparison: Comparison, method: str, against: str, metric: str
) -> list[Cell | str]:
    verdict = problem.verdict(method, against, metric)
    words = str(verdict)
    if comparison.verdict == "undecided" and not problem.worse_headline(method, against):
        if comparison.no_worse:
            words += " (no worse)"
        elif comparison.no_better:
            words += " (no better)"
    mean, low, high = (
        significant(zero_if_negligible(value, comparison.rope), 2)
        for value in (comparison.mean, *comparison.interval)
    )
    return [
        method_cell(problem.selection, method),
        method_cell(problem.selection, against),
        Cell(mean, comparison.mean),
        Cell(f"{low} to {high}" if comparison.seeds > 1 else MISSING, span=comparison.interval),
        Cell(f"{100 * comparison.level:g}%", comparison.level),
        *(Cell(f"{p:.2f}" if p >= 0 else MISSING, p) for p in comparison.chances.values()),
        words,
        number_cell(comparison.rope),
    ]
