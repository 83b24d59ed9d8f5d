"""Each method's test score against its compute, with the recommended method marked."""

import math
from collections.abc import Sequence
from statistics import median

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy
from scipy.optimize import isotonic_regression

from datamodules.core.names import counted
from study.analysis.leaderboard import ADJUSTED_NOTE, Row, compute_note
from study.analysis.problem import Problem
from study.methods import CHANCE
from study.metrics import METRICS
from study.report.figures import captions
from study.report.figures.chart import Chart
from study.report.figures.drawing import Drawing
from study.report.figures.palette import INK, Look
from study.report.figures.scales import compute_x_axis
from study.report.figures.style import NORMAL
from study.report.figures.summaries import board_of, scored_rows
from study.report.figures.text import height_of, row_places, wrapped
from study.report.numbers import significant

_FAR = 6  # A score is off the scale beyond this multiple of the usual distance from the best.
_LEAST_HEIGHT = 1.9


def quality_against_compute(problem: Problem) -> Drawing | None:
    """Draw a point for each method, with the legend in a column beside the panel."""
    if not (rows := scored_rows(problem)):
        return None
    metric = board_of(problem).metric
    rows = sorted(rows, key=lambda row: -row.score.mean)
    far = _off_the_scale(problem, rows, metric)
    bottom, top = _limits([row for row in rows if row.method not in far])

    chart = Chart(problem, height=0.3)
    (ax,) = chart.panels()
    names = [_name(row, row.method in far, 0.38 * chart.width) for row in rows]
    height = max(_LEAST_HEIGHT, row_places(names)[1] + 0.1)
    x_label = wrapped("compute, in trainings", 0.45 * chart.width, NORMAL)
    chart.grow(height + height_of(x_label))
    ax.set(ylim=(bottom, top), xlabel=x_label, ylabel=captions.score_axis(metric))
    ax.locator_params("y", nbins=5)
    ax.spines[:].set_visible(True)  # The frame sets the points apart from the legend's markers.
    compute_x_axis(ax, min(row.compute for row in rows), max(row.compute for row in rows))

    scores = [min(max(row.score.mean, bottom), top) for row in rows]
    wanted = [height * (top - score) / (top - bottom) for score in scores]
    places = _spread(wanted, names, height)
    for row, score, name, place in zip(rows, scores, names, places, strict=True):
        look = chart.looks[row.method]
        if row.method in far:
            _arrow(ax, row, score, look, up=score == top)
        else:
            _point(ax, row, look)
        _label(ax, row, look, name, 1 - place / height)

    data = pd.DataFrame(
        [(r.method, r.compute, *r.score, r.seeds, r.recommended) for r in rows],
        columns=["method", "compute", metric, "standard_error", "seeds", "recommended"],
    )
    return Drawing(chart.figure, data, _caption(problem, rows, far), _alt(problem, metric))


def _off_the_scale(problem: Problem, rows: Sequence[Row], metric: str) -> set[str]:
    """Return the methods that are so far behind that they would squeeze the others together."""
    losses = {row.method: METRICS[metric].sign * row.score.mean for row in rows}
    best = min(losses.values())
    gaps = [loss - best for method, loss in losses.items() if method != CHANCE]
    errors = [row.score.error for row in rows if row.score.error > 0]
    usual = max(median(gaps or [0]), min(errors, default=0))
    wanted = {*problem.pair, *(row.method for row in rows if row.recommended)}
    return {method for method, loss in losses.items() if 0 < _FAR * usual < loss - best} - wanted


def _limits(rows: Sequence[Row]) -> tuple[float, float]:
    errors = [0 if math.isnan(row.score.error) else row.score.error for row in rows]
    low = min(row.score.mean - error for row, error in zip(rows, errors, strict=True))
    high = max(row.score.mean + error for row, error in zip(rows, errors, strict=True))
    margin = 0.12 * max(high - low, 0.01 * abs(high)) or 1.0
    return low - margin, high + margin


def _name(row: Row, is_far: bool, inches: float) -> str:
    name = wrapped(row.label, inches, bold=row.recommended)
    if row.recommended:
        name += "\n(recommended)"
    if is_far:
        name += f"\n(off scale: {captions.number(row.score.mean)})"
    if row.failed_seeds:
        name += f"\n({counted(row.failed_seeds, 'seed')} failed)"
    return name


def _spread(wanted: Sequence[float], names: Sequence[str], height: float) -> list[float]:
    """Return places for the names that keep their order, do not overlap, and move least.

    After subtracting the room that the names above it take, each place must be at or below the
    previous one. Finding the nearest such places is an isotonic regression.
    """
    packed, needed = row_places(names)
    free = isotonic_regression([want - least for want, least in zip(wanted, packed, strict=True)]).x
    return [float(place) for place in free.clip(0, height - needed) + packed]


def _point(ax: Axes, row: Row, look: Look) -> None:
    score, error = row.score
    ax.plot([row.compute] * 2, [score - error, score + error], color=look.color, linewidth=0.7)
    ax.plot(row.compute, score, markersize=5, zorder=3, **look.point)
    if row.recommended:
        ax.plot(row.compute, score, "o", markersize=11, color=INK, fillstyle="none", zorder=4)


def _arrow(ax: Axes, row: Row, edge: float, look: Look, up: bool) -> None:
    arrow = {"arrowstyle": "->", "color": look.color, "shrinkA": 0, "shrinkB": 0, "linewidth": 0.8}
    tail = 0, -9 if up else 9
    ax.annotate("", (row.compute, edge), tail, textcoords="offset points", arrowprops=arrow)


def _label(ax: Axes, row: Row, look: Look, name: str, share: float) -> None:
    """Write a method's marker and name beside the panel, at this share of its height."""
    beside = offset_copy(ax.transAxes, ax.get_figure(root=True), x=12, units="points")
    ax.plot(1, share, transform=beside, clip_on=False, scalex=False, scaley=False, **look.point)
    ax.annotate(
        name,
        (1, share),
        (17, 0),
        xycoords="axes fraction",
        textcoords="offset points",
        va="center",
        weight="bold" if row.recommended else "normal",
    )


def _caption(problem: Problem, rows: Sequence[Row], far: set[str]) -> str:
    parts = ["Each point is a method's score on one seed."]
    if any(row.seeds > 1 for row in rows):
        parts = ["Each point is a method's mean score over seeds, with its standard error."]
    recommendation = board_of(problem).recommendation
    if any(row.recommended for row in rows):
        parts.append("The ring marks the recommended method.")
    elif recommendation:
        label = problem.selection.method_label(recommendation.method)
        parts.append(f"The recommended method, {label}, is not among those chosen for this report.")
    parts.append(compute_note(problem))
    if any(row.compute == 0 for row in rows):
        parts.append("Methods without a network stand at 0.")
    if far:
        parts.append("An arrow stands for a score beyond the axis.")
    if any(row.adjusted for row in rows):
        parts.append(ADJUSTED_NOTE)
    return captions.sentences(*parts, captions.left_out(problem, (row.method for row in rows)))


def _alt(problem: Problem, metric: str) -> str:
    points = (
        f"{row.label}{' (recommended)' if row.recommended else ''}: "
        f"{captions.number(row.score.mean)} for {significant(row.compute, 2)} trainings"
        for row in scored_rows(problem)
    )
    return (
        f"The {captions.score_name(metric)} against compute on {problem.name}, from the best "
        f"method to the worst. {'; '.join(points)}."
    )
