"""The phrases that captions, alt texts and axis labels share."""

from collections.abc import Iterable

import pandas as pd

from study.analysis.problem import Problem
from study.methods import CHANCE
from study.metrics import METRICS
from study.report.figures.chart import MOST_BANDS
from study.report.numbers import significant

TOO_MANY = "to keep the curves apart; the report's key methods= chooses others"


def sentences(*parts: str) -> str:
    """Join the parts that are not empty."""
    return " ".join(part for part in parts if part)


def number(value: float) -> str:
    """Return a score or a difference as it stands in a sentence."""
    return significant(value, 3)


def score_name(metric: str) -> str:
    """Return a metric as it stands in a sentence or on an axis, such as "test NLL (nats)"."""
    if metric == "return":
        return "return (summed reward)"
    name = METRICS[metric].axis("test")
    return name.replace("Accuracy", "accuracy").replace("Calibration", "calibration")


def score_axis(metric: str) -> str:
    """Return the label of an axis of scores, with the direction that is better."""
    return f"{score_name(metric)}\n{METRICS[metric].better} is better"


def over_seeds(summary: pd.DataFrame, centre: str, band: str) -> str:
    """Return a sentence on what the curves and bands of a summary are."""
    fewest, most = int(summary.seeds.min()), int(summary.seeds.max())
    if most == 1:
        return "Each curve is of one seed."
    seeds = f"the {most} seeds that all have" if fewest == most else f"{fewest} to {most} seeds"
    if summary.method.nunique() > MOST_BANDS:
        return f"Curves are {centre} over {seeds}."
    return f"Curves are {centre} over {seeds}, and bands {band}."


def means_note(summary: pd.DataFrame) -> str:
    """Return a sentence on curves that are means."""
    return over_seeds(summary, "means", "reach one standard error from them")


def medians_note(summary: pd.DataFrame) -> str:
    """Return a sentence on curves that are medians."""
    return over_seeds(summary, "medians", "span the quartiles")


def some_layers(shown: list[str], total: int) -> str:
    """Return a sentence that names the layers in full, unless the panels' titles say it all."""
    if len(shown) < total:
        return f"Of {total} layers, these evenly spaced ones are shown: {', '.join(shown)}."
    return f"The layers are {', '.join(shown)}." if any("." in name for name in shown) else ""


def left_out(
    problem: Problem,
    shown: Iterable[str],
    reason: str = "",
    among: Iterable[str] | None = None,
) -> str:
    """Return a sentence that names each method that a figure lacks, with the reason.

    Args:
        reason: Why the figure lacks methods that have a result.
        among: The methods that the figure is about, if not all of them.
    """
    drawn = set(shown)
    expected = [arm.method for arm in problem.base_arms] if among is None else among
    by_reason: dict[str, list[str]] = {}
    for method in expected:
        if method not in drawn:
            why = _own_reason(problem, method) or reason or "no finite score"
            by_reason.setdefault(why, []).append(problem.selection.method_label(method))
    # Labels may hold commas.
    return sentences(*(f"Not shown ({why}): {'; '.join(m)}." for why, m in by_reason.items()))


def _own_reason(problem: Problem, method: str) -> str:
    """Return why a method can be in no figure, or nothing if it can."""
    if method not in problem.finished:
        return "no run has finished"
    if problem.lost_seeds(method) == problem.finished_seeds(method):
        return "every run diverged or crashed"
    return "it ignores the inputs" if method == CHANCE else ""
