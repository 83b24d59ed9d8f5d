"""The test rows to look at first: the worst, and the least certain."""

import math
from collections.abc import Sequence
from typing import Any

from datamodules.core.errors import InputError
from study.analysis.problem import Problem
from study.metrics import METRICS
from study.report.columns import uncertainty_note
from study.report.formats import Cell, Table
from study.report.numbers import Estimate, score_texts, significant
from study.report.recommendation import quoted
from study.store.predictions import rows_of
from study.store.runs import BASE

_EACH = 5
_COLUMNS = {
    "row": "Row",
    "file": "File",
    "target": "Target",
    "prediction": "Prediction",
    "accuracy": "Accuracy",
    "nll": "NLL",
    "aleatoric": "Aleatoric",
    "epistemic": "Epistemic",
}


def rows_table(problem: Problem) -> Table:
    """Return the hardest test rows of one run, preferably of the learned method's first seed."""
    order = [*problem.pair, *problem.selection.methods]
    runs = [run for run in problem.runs if run.rows and run.arm.condition == BASE]
    run = min(runs, key=lambda run: order.index(run.arm.method), default=None)
    name, title = f"rows-{problem.stem}", f"Hard rows of {problem.name}"
    empty = Table(name, title, ["Rows"], [], 2)
    if run is None:
        return empty
    try:
        table = rows_of(run, problem.selection.manifest, run.arm.inference)
    except InputError:  # The command `run` reports a damaged file.
        return empty

    keys = [key for key in _COLUMNS if key in table]
    rankings = {"worst": table.nll, "least certain": table.aleatoric + table.epistemic}
    rows: list[list[Cell | str]] = []
    for kind, values in rankings.items():
        chosen = table.loc[values.nlargest(_EACH).index, keys]
        cells = (_column(key, chosen[key].tolist()) for key in keys)
        rows += [[kind, *row] for row in zip(*cells, strict=True)]
    note = (
        f"From {quoted(problem, run.arm.method)}, seed {run.seed}. Rows count from 0, as in "
        "pandas, so row 0 is line 2 of a CSV file. Images count within the test set."
        f"{uncertainty_note(keys)}"
    )
    return Table(name, title, ["Rows", *(_COLUMNS[key] for key in keys)], rows, 2, note)


def _column(name: str, values: Sequence[Any]) -> list[Cell]:
    if name in METRICS:
        texts = score_texts([Estimate(value, math.nan) for value in values], name)
        return [Cell(text, value) for text, value in zip(texts, values, strict=True)]
    return [Cell(significant(v, 4), v) if isinstance(v, float) else Cell(str(v)) for v in values]
