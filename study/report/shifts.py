"""The table of shifted test sets."""

from study.analysis.problem import problems
from study.analysis.selection import Selection
from study.report import columns
from study.report.formats import Cell, Table


def shift_table(selection: Selection) -> Table:
    wanted = ["nll", "rmse", "accuracy", "miou", "calibration_rmse", "coverage_95", "epistemic"]
    metrics = [metric for metric in wanted if selection.shift[metric].notna().any()]
    rows: list[list[Cell | str]] = []
    for problem in problems(selection):
        shifted = problem.base(selection.shift)
        seeds = (
            shifted.groupby(["shift", "method", "seed"], sort=False)[metrics].mean().reset_index()
        )
        for shift, table in seeds.groupby("shift", sort=False):
            groups = dict(iter(table.groupby("method", sort=False)))
            scored = [columns.score_cells(problem, list(groups.values()), m) for m in metrics]
            for (method, runs), *cells in zip(groups.items(), *scored, strict=True):
                labels = f"{problem.name}, {shift}", selection.label(str(method))
                rows.append([*labels, *cells, str(runs.nll.count())])
    header = ["Shift", "Method", *columns.header(metrics, cost=False)]
    note = f"{columns.SCORE_NOTE} An image shift is averaged over its five severities."
    return Table("shift", "Results under shift", header, rows, 2, note)
