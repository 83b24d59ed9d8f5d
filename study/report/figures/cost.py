"""What each method costs, and what a search must spend to match the learned rates."""

from itertools import product

import pandas as pd
from matplotlib.lines import Line2D

from datamodules.core.names import counted
from study.analysis.breakeven import BreakEven, break_even
from study.analysis.leaderboard import compute_note
from study.analysis.problem import Problem
from study.report.figures import captions
from study.report.figures.bars import labelled_bars, with_room
from study.report.figures.chart import Chart
from study.report.figures.drawing import Drawing
from study.report.figures.summaries import board_of, without_steps
from study.report.numbers import significant

_AMORTISED = (
    "\N{DAGGER} A share of the time of several networks that trained together, so compute is the "
    "fairer measure."
)


def cost_bars(problem: Problem) -> Drawing | None:
    """Draw each method's compute and seconds for one seed, with the most expensive first."""
    rows = [row for row in board_of(problem).rows if row.seeds]
    if not rows:
        return None
    rows.sort(key=lambda row: (-row.compute, -row.seconds))
    data = pd.DataFrame(
        [(row.method, row.compute, row.seconds, row.amortised) for row in rows],
        columns=["method", "compute", "seconds", "amortised"],
    )
    compute = [significant(row.compute, 2) for row in rows]
    seconds = [significant(r.seconds, 2) + ("\N{DAGGER}" if r.amortised else "") for r in rows]

    chart = Chart(problem, height=0.4)
    panels = chart.panels(columns=2)
    places = chart.method_rows(panels[0], list(data.method))
    colours = [chart.looks[row.method].color for row in rows]
    measures = (
        ("compute,\nin trainings", data.compute, compute),
        ("time,\nin seconds", data.seconds, seconds),
    )
    for ax, (title, values, texts) in zip(panels, measures, strict=True):
        labelled_bars(ax, places, list(values), texts, colours)
        ax.set_xlim(0, with_room(values.max(), texts, 0.31 * chart.width - 0.15))
        ax.set_title(title, loc="left")

    caption = captions.sentences(
        "The mean cost of one seed, with every trial of a search.",
        compute_note(problem),
        "Methods without a network count 0." if (data.compute == 0).any() else "",
        _AMORTISED if data.amortised.any() else "",
        "The times come from different hardware." if len(problem.selection.devices) > 1 else "",
        captions.left_out(problem, data.method),
    )
    costs = (
        f"{row.label}: {significant(row.compute, 2)} trainings and {significant(row.seconds, 2)} s"
        for row in rows
    )
    alt = f"Bars of each method's cost on {problem.name}. {'; '.join(costs)}."
    return Drawing(chart.figure, data, caption, alt)


def break_even_curves(problem: Problem) -> Drawing | None:
    """Draw each search's score so far against its cost so far, and learned methods as points."""
    pairs = product(problem.learned, problem.searched)
    by_pair = {pair: found for pair in pairs if (found := break_even(problem, *pair))}
    if not by_pair:
        return None
    curves: dict[str, BreakEven] = {}
    points: dict[str, BreakEven] = {}
    for (learned, searched), found in by_pair.items():
        # The first pair is the one that the report's sentences quote.
        curves.setdefault(searched, found)
        points.setdefault(learned, found)
    (learned, searched), first = next(iter(by_pair.items()))
    unit = "seconds" if first.unit == "seconds" else "trainings"
    parts = [
        found.curve.assign(method=method, trial=found.curve.index + 1)
        for method, found in curves.items()
    ]
    singles = [(method, found.cost, found.score, found.error) for method, found in points.items()]
    parts.append(pd.DataFrame(singles, columns=["method", "cost", "score", "error"]))
    data = pd.concat(parts, ignore_index=True)[["method", "trial", "cost", "score", "error"]]
    if unit == "trainings":
        data["cost"] *= _trainings_per(problem, learned, first.unit)

    chart = Chart(problem, height=2.1)
    (ax,) = chart.panels()
    keys = []
    for name, rows in data.groupby("method", sort=False):
        method, low, high = str(name), rows.score - rows.error, rows.score + rows.error
        look = chart.looks[method]
        if method in curves:
            ax.plot(rows.cost, rows.score, drawstyle="steps-post", markersize=3, **look.line)
            ax.fill_between(rows.cost, low, high, step="post", color=look.color, alpha=0.15, lw=0)
        else:
            ax.axhline(rows.score.item(), color=look.color, linewidth=0.5)
            ax.vlines(rows.cost, low, high, look.color, linewidth=0.8)
            ax.plot(rows.cost, rows.score, markersize=5.5, zorder=3, **look.point)
            keys.append(Line2D([], [], label=chart.label(method), **look.point))
    cost = "time so far, in seconds" if unit == "seconds" else "compute so far, in trainings"
    ax.set(xlabel=cost, ylabel=captions.score_axis(problem.metric))
    ax.set_xlim(left=0)
    ax.locator_params(nbins=5)
    chart.legend(curves, keys)

    compared = without_steps(problem.planned("learned") + problem.planned("searched"))
    caption = captions.sentences(
        "After each trial, the test score of the search's best trial so far, chosen on the "
        "validation data. A method that learns its rates trains once, so it is one point, and the "
        "search has caught up where its curve reaches that point's line.",
        "Scores are means with their standard errors, over the seeds that searched."
        if data.error.notna().any()
        else "All scores are those of the one seed that searched.",
        compute_note(problem) if unit == "trainings" else "",
        captions.left_out(problem, data.method, "no seed to compare on", compared),
    )
    alt = _break_even_alt(problem, learned, searched, first)
    names = {"cost": unit, "score": problem.metric, "error": "standard_error"}
    return Drawing(chart.figure, data.rename(columns=names), caption, alt)


def _trainings_per(problem: Problem, method: str, unit: str) -> float:
    """Return the leaderboard's trainings for each counted example or step."""
    runs = problem.results[(problem.results.method == method) & (problem.results.status == "ok")]
    return board_of(problem).row(method).compute / float(runs[unit].mean())


def _break_even_alt(problem: Problem, learned: str, searched: str, found: BreakEven) -> str:
    label, scores = problem.selection.method_label, found.curve.score.dropna()
    outcome = "and never reaches that on average"
    if found.match is not None:
        outcome = f"and first reaches that at trial {found.match + 1}"
    ending = f"ends at {captions.number(scores.iloc[-1])}" if len(scores) else "has no mean score"
    return (
        f"The {captions.score_name(problem.metric)} against the cost so far on {problem.name}. "
        f"{label(learned)} scores {captions.number(found.score)} in one training. "
        f"{label(searched)} {ending} after {counted(len(found.curve), 'trial')}, "
        f"{outcome}."
    )
