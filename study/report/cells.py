"""Cells and headings that several tables share."""

import pandas as pd

from study.metrics import METRICS
from study.report.grid import Cell
from study.report.numbers import Estimate, significant

SPREAD_NOTE = "Test mean ± standard error over seeds."
COST_HEADER = ["Seconds", "Steps"]
_ARROWS = {"lower": " ↓", "higher": " ↑", None: ""}


def heading(metric: str) -> str:
    return METRICS[metric].label + _ARROWS[METRICS[metric].better]


def estimate_cell(values: "pd.Series[float]") -> Cell:
    estimate = Estimate.of(values)
    return Cell(str(estimate), estimate)


def number_cell(value: float, digits: int = 2) -> Cell:
    return Cell(significant(value, digits), value)


def cost_cells(runs: pd.DataFrame) -> list[Cell]:
    seconds, amortised = runs.seconds.mean(), bool((runs["stack"] > 1).any())
    return [
        Cell(significant(seconds, 2) + "†" * amortised, seconds),
        number_cell(runs.steps.mean(), 1),
    ]


def cost_note(results: pd.DataFrame) -> str:
    note = f"{SPREAD_NOTE} Cost is per seed, and counts every trial."
    if (results["stack"] > 1).any():
        note += " † Amortised over a stack of seeds; train.stack=1 gives stand-alone times."
    return note


def seeds_cell(runs: pd.DataFrame, planned: int) -> str:
    """How many seeds a row averages, and what became of the others."""
    counts = {**runs.status.value_counts().to_dict(), "missing": planned - len(runs)}
    good = counts.pop("ok", 0)
    lost = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    return f"{good} of {planned} ({lost})" if lost else str(good)
