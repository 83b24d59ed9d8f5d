"""The columns that several tables share: methods, scores, cost and seeds."""

import math
from collections.abc import Collection, Iterable, Sequence
from string import ascii_uppercase

import pandas as pd

from study.analysis.leaderboard import ADJUSTED_NOTE, summarise
from study.analysis.selection import Selection, hardware
from study.metrics import METRICS
from study.report.formats import Cell
from study.report.numbers import Estimate, listed, score_texts, significant
from study.store.runs import Arm

SPREAD_NOTE = "Test mean ± standard error over seeds."
SCORE_NOTE = f"{SPREAD_NOTE} Bold marks the best mean, which need not be clearly ahead."
_UNCERTAINTY_NOTE = (
    "Aleatoric uncertainty is the noise that a model expects in the data, and epistemic "
    "uncertainty is the disagreement between its samples."
)
_ADJUSTED = "*"
_MAIN = ("nll", "rmse", "accuracy", "miou", "return", "random_return", "calibration_rmse")
_ARROWS = {"lower": " ↓", "higher": " ↑", None: ""}


def main_metrics(selection: Selection) -> list[str]:
    """Return the usual metrics, after any other that the study goes by."""
    return list(dict.fromkeys([*(arm.metric for arm in selection.manifest.arms), *_MAIN]))


def heading(metric: str) -> str:
    """Return a metric's label, with an arrow in the direction that is better."""
    return METRICS[metric].label + _ARROWS[METRICS[metric].better]


def header(metrics: Iterable[str], cost: bool = True) -> list[str]:
    """Return the headings above the scores and `effort_cells`."""
    effort = ["Seconds", "Steps", "Passes", "Seeds"] if cost else ["Seeds"]
    return [*map(heading, metrics), *effort]


def method_cell(selection: Selection, method: str) -> Cell:
    """Return a method's readable label, which the CSV file replaces by its config name."""
    return Cell(selection.method_label(method), name=selection.label(method))


def score_cells(
    groups: Sequence[pd.DataFrame], metric: str, percent: bool = False, bold: bool = True
) -> list[Cell]:
    """Return a cell for each group of runs. The best mean is bold, with any that round to it.

    A group with fewer seeds than another gets a star, which `adjusted_note` explains.
    """
    scale = 100 if percent else 1
    estimates = [Estimate(scale * mean, scale * error) for mean, error in summarise(groups, metric)]
    texts = score_texts(estimates, metric)
    means = [text.partition(" ± ")[0] for text in texts]
    scored = [place for place, each in enumerate(estimates) if not math.isnan(each.mean)]
    best = None
    if bold and METRICS[metric].better and len(scored) > 1:
        best = means[min(scored, key=lambda place: METRICS[metric].sign * estimates[place].mean)]
    seeds = [runs[metric].count() for runs in groups]
    return [
        Cell(text + (_ADJUSTED if 0 < count < max(seeds) else ""), estimate, mean == best)
        for text, estimate, mean, count in zip(texts, estimates, means, seeds, strict=True)
    ]


def mean_text(cell: Cell) -> str:
    """Return a score cell's mean as it is printed, for a sentence that quotes it."""
    return cell.text.removesuffix(_ADJUSTED).partition(" ± ")[0]


def adjusted_note(rows: Iterable[Iterable[Cell | str]]) -> str:
    """Return the sentence that explains a score's star, if any of these cells has one."""
    cells = (cell for row in rows for cell in row if isinstance(cell, Cell) and cell.is_number)
    if any(cell.text.endswith(_ADJUSTED) for cell in cells):
        return f" {_ADJUSTED} {ADJUSTED_NOTE}"
    return ""


def uncertainty_note(metrics: Collection[str]) -> str:
    """Return a sentence on the two kinds of uncertainty, if one is among these columns."""
    return f" {_UNCERTAINTY_NOTE}" if "aleatoric" in metrics or "epistemic" in metrics else ""


def number_cell(value: float, digits: int = 2) -> Cell:
    """Return a cell with a number to so many significant digits."""
    return Cell(significant(value, digits), value)


def effort_cells(
    selection: Selection, arm: Arm, runs: pd.DataFrame, cost: bool = True
) -> list[Cell | str]:
    """Return a row's cost and its seeds."""
    if not cost:
        return [seeds_text(arm, runs)]
    good = runs[runs.status == "ok"]  # One that broke off early would make its method look cheap.
    passes = good.passes.mean(skipna=False)
    counts = number_cell(good.steps.mean(), 1), Cell(_count(passes), passes)
    return [seconds_cell(selection, good), *counts, seeds_text(arm, runs)]


def seeds_text(arm: Arm, runs: pd.DataFrame) -> str:
    """Return how many seeds a row averages, and what became of the others."""
    statuses = runs.status.tolist()
    counts = {
        "diverged": statuses.count("diverged"),
        "crashed": statuses.count("failed"),
        "missing": len(arm.runs) - len(runs),
    }
    lost = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    good = statuses.count("ok")
    return f"{good} of {len(arm.runs)} ({lost})" if lost else str(good)


def seconds_cell(selection: Selection, runs: pd.DataFrame) -> Cell:
    """Return the runs' mean time, with the marks that `time_note` explains."""
    seconds = runs.seconds.mean()
    text = "<0.01" if 0 < seconds < 0.01 else significant(seconds, 2)
    if (runs["stack"] > 1).any():
        text += "†"
    used = set(map(hardware, runs.device))
    if letters := [letter for letter, name in _hardware_letters(selection).items() if name in used]:
        text += f" ({', '.join(letters)})"
    return Cell(text, seconds)


def cost_note(selection: Selection, results: pd.DataFrame) -> str:
    """Return the note under a table that has `effort_cells`."""
    note = "Cost is per seed, and counts every trial. Passes are examples through the network."
    if len(shared := results[results.shared_passes > 0].groupby("dataset", sort=False)):
        parts = (
            f"{significant(runs.shared_seconds.mean(), 2)} s and "
            f"{_count(runs.shared_passes.mean())} passes on {selection.label(str(name))}"
            for name, runs in shared
        )
        note += f" Of each network's cost, train.lr=auto took {'; '.join(parts)}."
    return note + time_note(selection, results)


def time_note(selection: Selection, results: pd.DataFrame) -> str:
    """Return what a reader must know to compare these runs' seconds."""
    note = ""
    if (results["stack"] > 1).any():
        note += (
            " † A share of the time of several networks that trained together. To time each "
            "alone, run the study with the setting train.stack=1."
        )
    used = set(map(hardware, results.device))
    for letter, name in _hardware_letters(selection).items():
        if name in used:
            note += f" ({letter}) {name}."
    networks = results[(results.engine != "estimator") & (results.status == "ok")]
    mixed = [
        selection.label(str(dataset))
        for (dataset, _), devices in networks.groupby(["dataset", "model"], sort=False).device
        if len(set(devices)) > len(set(map(hardware, devices)))
    ]
    if mixed:
        note += (
            f" On {listed(mixed)}, the networks differ in precision or threads, so their seconds "
            "are not comparable."
        )
    return note


def _count(passes: float) -> str:
    return f"{significant(passes / 1e6, 2)}M" if passes >= 1e5 else significant(passes, 1)


def _hardware_letters(selection: Selection) -> dict[str, str]:
    """Return a letter for each kind of hardware, where there are several."""
    devices = selection.devices
    return dict(zip(ascii_uppercase, devices, strict=False)) if len(devices) > 1 else {}
