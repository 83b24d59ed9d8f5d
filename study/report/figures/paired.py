"""Each method's gain over the learned rates, with the intervals that decide the verdicts."""

from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from study.analysis.problem import Problem
from study.report.figures import captions
from study.report.figures.chart import Chart
from study.report.figures.drawing import Drawing
from study.report.figures.palette import FAINT, INK, SHADE
from study.report.figures.summaries import board_of, scored_rows

_REVERSED = {"better": "worse", "equivalent": "tie", "worse": "better", "undecided": "undecided"}
"""A verdict on the learned method, turned into one on the method that it is compared with."""
_NO_BETTER, _NO_WORSE = "no better", "no worse"
_FAR = 4  # A gain is off the scale beyond this multiple of the usual one.
_COLUMNS = ["method", "against", "gain", "low", "high", "level", "tie", "seeds", "verdict", "word"]


def paired_differences(problem: Problem) -> Drawing | None:
    """Draw every method's gain over the learned method of the answers, or else the search."""
    reference = next(iter(problem.pair or problem.own), None)
    if not reference or (data := _differences(problem, reference)).empty:
        return None
    chart = Chart(problem, height=0.3)
    (ax,) = chart.panels()
    places = chart.method_rows(ax, list(data.method))
    left, right = _limits(data)
    ax.set_xlim(left, right)
    ax.locator_params("x", nbins=3)
    ax.spines["left"].set_visible(False)
    edges = [0, *((a + b) / 2 for a, b in pairwise(places)), ax.get_ylim()[0]]
    ties = [*data.tie, data.tie.iloc[-1]]
    ax.fill_betweenx(edges, np.negative(ties), ties, step="post", color=SHADE, linewidth=0)
    ax.axvline(0, color=FAINT, linewidth=0.5)
    ax.hlines(places, data.low, data.high, INK, linewidth=0.9)
    for place, gain, word in zip(places, data.gain, data.word, strict=True):
        _mark(ax, place, gain, word)
    label, score = chart.label(reference), captions.score_name(problem.metric)
    chart.x_label(f"gain in {score} over\n{label}; right is better")

    caption = captions.sentences(
        f"Right of 0, the row's method is better than {label}.",
        _why_this_method(problem, reference, label),
        "Differences are paired by seed, and those in the grey region are treated as a tie.",
        "A tie is a fixed share of a method's score, so the region's width differs by row."
        if data.tie.nunique() > 1
        else "",
        _intervals_note(data),
        'With "no better" or "no worse", the line passes only one edge of the region.'
        if data.word.isin([_NO_BETTER, _NO_WORSE]).any()
        else "",
        "This scores the agent's model, not its return." if problem.info.task == "control" else "",
        "An arrowhead stands for a difference beyond the axis."
        if not data.gain.between(left, right).all()
        else "",
        captions.left_out(problem, [reference, *data.method], "no seed in common"),
    )
    outcomes = (
        f"{chart.label(other)} {captions.number(gain)} ({word})"
        for other, gain, word in zip(data.method, data.gain, data.word, strict=True)
    )
    alt = f"Each method's gain in {score} over {label} on {problem.name}: {'; '.join(outcomes)}."
    return Drawing(chart.figure, data, caption, alt)


def _differences(problem: Problem, reference: str) -> pd.DataFrame:
    rows = []
    for other in (row.method for row in scored_rows(problem) if row.method != reference):
        found = problem.compare(reference, other, problem.metric)
        if found and np.isfinite(found.gain):
            interval = -found.gain - found.margin, -found.gain + found.margin
            verdict = word = _REVERSED[problem.verdict(reference, other)]
            if verdict == "undecided" and not problem.worse_headline(reference, other):
                if found.no_worse:
                    word = _NO_BETTER
                elif found.no_better:
                    word = _NO_WORSE
            about = found.level, found.rope, found.seeds, verdict, word
            rows.append((other, reference, -found.gain, *interval, *about))
    return pd.DataFrame(rows, columns=_COLUMNS).sort_values("gain", ascending=False, kind="stable")


def _why_this_method(problem: Problem, reference: str, label: str) -> str:
    """Explain the method at 0, where a reader would expect the recommended one."""
    found = board_of(problem).recommendation
    if not found or found.method == reference:
        return ""
    return (
        f"The comparison is with {label} and not the recommended method, since a method that "
        "is picked by these scores would be flattered."
    )


def _limits(data: pd.DataFrame) -> tuple[float, float]:
    """Return limits that hold the tie, and the gains and intervals that are not far out."""
    sizes, margins = data.gain.abs(), (data.high - data.gain).fillna(0)
    tie = data.tie.median()
    reach = _FAR * max(sizes.quantile(0.5, "lower"), margins.median() / 2, tie) or 1.0
    near = data[sizes <= reach]
    ends = pd.concat([near.gain, near.low, near.high]).clip(-reach, reach)
    left, right = min(-tie, ends.min()), max(tie, ends.max())
    margin = 0.1 * (right - left) or 1.0
    return left - margin, right + margin


def _mark(ax: Axes, place: float, gain: float, verdict: str) -> None:
    """Draw a difference, or an arrowhead at the edge, and write its verdict beside the panel."""
    left, right = ax.get_xlim()
    decided = verdict != "undecided"
    marker = "o"
    if gain < left:
        marker = "<"
    elif gain > right:
        marker = ">"
    face = INK if decided else "white"
    ax.plot(min(max(gain, left), right), place, marker, color=INK, mfc=face, clip_on=False)
    ax.annotate(
        verdict,
        (1, place),
        (6, 0),
        xycoords=("axes fraction", "data"),
        textcoords="offset points",
        va="center",
        color=INK if decided else "0.45",
    )


def _intervals_note(data: pd.DataFrame) -> str:
    levels = sorted(set(data.level[data.seeds > 1]))
    if not levels:
        return "One seed gives no interval, so nothing is decided."
    percent = " or ".join(f"{100 * level:g}%" for level in levels)
    return (
        f"Lines are {percent} intervals. Better or worse needs the whole line outside the grey "
        "region, and a tie needs it inside; a hollow dot is undecided."
    )
