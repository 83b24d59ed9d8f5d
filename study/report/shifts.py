"""The table of shifted test sets."""

from collections.abc import Sequence

from study.analysis.problem import Problem
from study.report import columns
from study.report.formats import Cell, Table


def shift_table(problems: Sequence[Problem]) -> Table:
    """Return each method's scores under each shift of each dataset."""
    selection = problems[0].selection
    wanted = ["nll", "rmse", "accuracy", "miou", "calibration_rmse", "coverage_95", "epistemic"]
    metrics = [metric for metric in wanted if selection.shift[metric].notna().any()]
    rows: list[list[Cell | str]] = []
    for problem in problems:
        shifted = problem.base(selection.shift)
        seeds = (
            shifted.groupby(["shift", "method", "seed"], sort=False)[metrics].mean().reset_index()
        )
        for shift, table in seeds.groupby("shift", sort=False):
            groups = dict(iter(table.groupby("method", sort=False)))
            scored = [columns.score_cells(list(groups.values()), m) for m in metrics]
            for (method, runs), *cells in zip(groups.items(), *scored, strict=True):
                labels = f"{problem.name}, {shift}", columns.method_cell(selection, str(method))
                rows.append([*labels, *cells, str(runs.nll.count())])
    header = ["Shift", "Method", *columns.header(metrics, cost=False)]
    note = f"{columns.SCORE_NOTE} An image shift is averaged over its five severities."
    note += columns.adjusted_note(rows) + columns.uncertainty_note(metrics)
    return Table("shift", "Results under shift", header, rows, 2, note)
