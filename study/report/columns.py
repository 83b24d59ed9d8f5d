"""The columns that several tables share: scores, cost and seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from string import ascii_uppercase

import pandas as pd

from study.analysis.problem import Problem, comparable_means
from study.analysis.selection import Selection
from study.metrics import METRICS
from study.report.formats import Cell
from study.report.numbers import Estimate, significant
from study.store.runs import Arm

SPREAD_NOTE = "Test mean ± standard error over seeds."
SCORE_NOTE = (
    f"{SPREAD_NOTE} Bold: the best, and those that are within the region of equivalence of it "
    "and whose paired 95% interval against it holds 0."
)
_MAIN = ("nll", "rmse", "accuracy", "miou", "return", "random_return", "calibration_rmse")
_ARROWS = {"lower": " ↓", "higher": " ↑", None: ""}


def main_metrics(selection: Selection) -> list[str]:
    """The usual ones, after any other that the study goes by."""
    return list(dict.fromkeys([*(arm.metric for arm in selection.manifest.arms), *_MAIN]))


def heading(metric: str) -> str:
    return METRICS[metric].label + _ARROWS[METRICS[metric].better]


def header(metrics: Iterable[str], cost: bool = True) -> list[str]:
    """Above the scores and `effort_cells`."""
    return [*map(heading, metrics), *["Seconds", "Steps", "Passes"] * cost, "Seeds"]


def estimate_cell(values: "pd.Series[float]", bold: bool = False) -> Cell:
    estimate = Estimate.of(values)
    return Cell(str(estimate), estimate, bold)


def score_cells(
    problem: Problem, groups: Sequence[pd.DataFrame], metric: str, scale: float = 1
) -> list[Cell]:
    """One cell for each group of runs, in bold where it cannot be told from the best."""
    means = comparable_means(groups, metric)
    bold = [False] * len(groups)
    if (better := METRICS[metric].better) and means.count() > 1:
        best = groups[int(means.argmin() if better == "lower" else means.argmax())]
        for place, runs in enumerate(groups):
            if found := problem.paired(runs, best, metric):
                # A wide interval alone earns nothing.
                near = abs(found.mean) <= (found.rope or Estimate.of(best[metric]).error)
                differs = found.seeds == 1 or replace(found, level=0.95).tells_apart
                bold[place] = not found.mean or (near and not differs)
    return [estimate_cell(scale * runs[metric], b) for runs, b in zip(groups, bold, strict=True)]


def number_cell(value: float, digits: int = 2) -> Cell:
    return Cell(significant(value, digits), value)


def effort_cells(
    selection: Selection, arm: Arm, runs: pd.DataFrame, cost: bool = True
) -> list[Cell | str]:
    """A row's cost, how many seeds it averages, and what became of the others."""
    counts = {**runs.status.value_counts().to_dict(), "missing": len(arm.runs) - len(runs)}
    good = counts.pop("ok", 0)
    lost = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    seeds = f"{good} of {len(arm.runs)} ({lost})" if lost else str(good)
    return [*_cost_cells(selection, runs), seeds] if cost else [seeds]


def _cost_cells(selection: Selection, runs: pd.DataFrame) -> list[Cell]:
    runs = runs[runs.status == "ok"]  # One that broke off early would make its method look cheap.
    seconds = runs.seconds.mean()
    text = significant(seconds, 2) + "†" * bool((runs["stack"] > 1).any())
    devices = set(runs.device)
    if letters := [letter for letter, name in _hardware(selection).items() if name in devices]:
        text += f" ({', '.join(letters)})"
    passes = runs.passes.mean(skipna=False)
    return [Cell(text, seconds), number_cell(runs.steps.mean(), 1), Cell(_count(passes), passes)]


def _count(passes: float) -> str:
    return f"{significant(passes / 1e6, 2)}M" if passes >= 1e5 else significant(passes, 1)


def cost_note(selection: Selection, results: pd.DataFrame) -> str:
    note = "Cost is per seed, and counts every trial. Passes are examples through the network."
    if len(shared := results[results.shared_passes > 0].groupby("dataset", sort=False)):
        parts = (
            f"{significant(runs.shared_seconds.mean(), 2)} s and "
            f"{_count(runs.shared_passes.mean())} passes on {selection.label(str(name))}"
            for name, runs in shared
        )
        note += f" Of each network's cost, train.lr=auto took {'; '.join(parts)}."
    if (results["stack"] > 1).any():
        note += " † Amortised over a stack of seeds; train.stack=1 gives stand-alone times."
    return note + "".join(f" ({letter}) {name}." for letter, name in _hardware(selection).items())


def _hardware(selection: Selection) -> dict[str, str]:
    """A letter for each kind of hardware, where there are several."""
    devices = selection.devices
    return dict(zip(ascii_uppercase, devices, strict=False)) if len(devices) > 1 else {}
