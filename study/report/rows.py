"""The test rows to look at first: the worst, and the least certain."""

import math
from collections.abc import Sequence
from contextlib import suppress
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
    """Of the first seed of the method that the verdict is about."""
    order = [*problem.pair, *problem.selection.methods]
    runs = [run for run in problem.runs if run.rows and run.arm.condition == BASE]
    rows: list[list[Cell | str]] = []
    names, note = (
        [],
        "Rows count from 0: a table's without its header, and images within the test set.",
    )
    for run in sorted(runs, key=lambda run: order.index(run.arm.method))[:1]:
        with suppress(InputError):  # A damaged file is for `run` to name.
            table = rows_of(run, problem.selection.manifest, run.arm.inference)
            names = [name for name in _COLUMNS if name in table]
            ranked = {"worst": table.nll, "least certain": table.aleatoric + table.epistemic}
            for kind, values in ranked.items():
                chosen = table.loc[values.nlargest(_EACH).index, names]
                cells = (_column(name, chosen[name].tolist()) for name in names)
                rows += [[kind, *row] for row in zip(*cells, strict=True)]
            note = f"From {quoted(problem, run.arm.method)}, seed {run.seed}. {note}"
            note += uncertainty_note(names)
    header, title = ["Rows", *map(_COLUMNS.__getitem__, names)], f"Hard rows of {problem.name}"
    return Table(f"rows-{problem.stem}", title, header, rows, 2, note)


def _column(name: str, values: Sequence[Any]) -> list[Cell]:
    if name in METRICS:
        texts = score_texts([Estimate(value, math.nan) for value in values], name)
        return [Cell(text, value) for text, value in zip(texts, values, strict=True)]
    return [Cell(significant(v, 4), v) if isinstance(v, float) else Cell(str(v)) for v in values]
