"""The figure of a sweep: the score, the rates and the uncertainty by the swept key's value."""

import math

import pandas as pd
from matplotlib.axes import Axes

from study.analysis.labels import setting_label
from study.analysis.problem import Problem, without_posthoc
from study.config.keys import as_typed
from study.methods import CHANCE
from study.report.figures import captions
from study.report.figures.chart import Chart
from study.report.figures.drawing import Drawing
from study.report.figures.rates import MOST_LAYERS
from study.report.figures.scales import LOWEST_RATE, log_y_axis, rate_y_axis
from study.report.figures.style import NORMAL, SMALL
from study.report.figures.summaries import board_of, floored, means, medians, on_shared_seeds
from study.report.figures.text import height_of, width_of, wrapped
from study.report.layers import spaced
from study.report.sweep_table import swept_arms
from study.store.tables import CELL

_PARTS = {"aleatoric": "noise in the data\n(aleatoric)", "epistemic": "model's doubt\n(epistemic)"}
_POINT = ["method", "place"]
_LONGEST_TICK = 1.0  # In inches.


def sweep_figure(problem: Problem, key: str) -> Drawing | None:
    """Draw the score above each layer's rate, and for a regression the two kinds of uncertainty."""
    arms, metric = swept_arms(problem, key), board_of(problem).metric
    swept = list(dict.fromkeys(arm.method for arm in arms))
    values = {arm.condition: as_typed(arm.settings[key]) for arm in arms}
    conditions, ticks = list(values), list(values.values())
    shown = [m for m in swept if m != CHANCE and not problem.is_echo(m)] or swept
    results = problem.rows(problem.selection.judged).query("status == 'ok'")
    results = results[results.method.isin(shown) & results.condition.isin(conditions)]
    results = on_shared_seeds(results, ["method", "condition"])
    results = results.assign(place=results.condition.map(conditions.index))
    if results.empty or (scores := means(results, _POINT, metric)).empty:
        return None
    rates = without_posthoc(problem.selection.dropout).merge(results[[*CELL, "place"]], on=CELL)
    rates = rates[rates.groupby("method").p.transform("max") > 0]
    layers = spaced(list(rates.layer.unique()), MOST_LAYERS)
    by_layer = {layer: medians(rates[rates.layer == layer], _POINT, "p") for layer in layers}
    by_part = {}
    if problem.info.task == "regression" and key != "init_p":  # The start is not meant to matter.
        by_part = {part: _deviations(results, part) for part in _PARTS}

    chart = Chart(problem, height=0)
    counts = [count for count in (1, len(by_layer), len(by_part)) if count]
    rows = _rows_of_panels(chart, counts)
    chart.curves(rows[0][0], scores, "place")
    rows[0][0].set_ylabel(captions.score_axis(metric))
    rows[0][0].locator_params("y", nbins=4)
    chart.grow(0.45)
    if by_layer:
        titled = zip(chart.layer_titles(layers), by_layer.values(), strict=True)
        _draw_row(chart, rows[1], [(title, floored(t, LOWEST_RATE)) for title, t in titled])
        rate_y_axis(rows[1][0], "dropout rate of\nthe saved model")
    if by_part:
        _draw_row(chart, rows[-1], [(_PARTS[part], table) for part, table in by_part.items()])
        rows[-1][0].set_ylabel("std. deviation\n(target units)")
        if any(len(table) for table in by_part.values()):
            log_y_axis(rows[-1][0])
    for row in rows:
        _label_values(chart, row, ticks, setting_label(key))
    chart.legend(scores.method)

    tables = {metric: scores} | {f"rate of {name}": t for name, t in by_layer.items()} | by_part
    data = pd.concat(tables, names=["quantity"]).reset_index(level=0)
    data.insert(2, key, [ticks[place] for place in data.pop("place")])
    caption = captions.sentences(
        f"At the top, the score for each value of {key}; a flat curve means that it does not "
        "matter.",
        captions.means_note(scores),
        "The panels below have medians, and any bands span the quartiles." if len(rows) > 1 else "",
        captions.some_layers(layers, rates.layer.nunique()),
        "A method without dropout has no rate, and no epistemic uncertainty of its own."
        if by_layer and set(scores.method) - set(rates.method)
        else "",
        captions.left_out(problem, scores.method, "the same as without its last step", swept),
        f"The other methods do not depend on {key}." if len(swept) < len(problem.base_arms) else "",
    )
    return Drawing(chart.figure, data, caption, _alt(problem, key, metric, scores, ticks))


def _rows_of_panels(chart: Chart, counts: list[int]) -> list[list[Axes]]:
    """Return rows with so many panels each. They lie in one grid, so their edges line up."""
    columns = math.lcm(*counts)
    grid = chart.figure.add_gridspec(len(counts), columns, height_ratios=[1.3, 1, 1][: len(counts)])
    rows = []
    for row, count in enumerate(counts):
        span = columns // count
        first = chart.figure.add_subplot(grid[row, :span])
        others = [
            chart.figure.add_subplot(grid[row, start : start + span], sharey=first)
            for start in range(span, columns, span)
        ]
        for ax in others:
            ax.tick_params(left=False, labelleft=False)
        rows.append([first, *others])
    return rows


def _deviations(results: pd.DataFrame, variance: str) -> pd.DataFrame:
    positive = results[results[variance] > 0]
    return medians(positive.assign(deviation=positive[variance] ** 0.5), _POINT, "deviation")


def _draw_row(chart: Chart, axes: list[Axes], panels: list[tuple[str, pd.DataFrame]]) -> None:
    for ax, (title, table) in zip(axes, panels, strict=True):
        chart.curves(ax, table, "place")
        ax.set_title(title)
    chart.grow(max(height_of(title) for title, _ in panels))


def _label_values(chart: Chart, axes: list[Axes], ticks: list[str], name: str) -> None:
    """Label a row's x axes. Narrow panels name only the ends, and long values stand upright."""
    room, last = chart.panel_width(len(axes)) - 0.1, len(ticks) - 1
    places = list(range(len(ticks)))
    widest = max(map(width_of, ticks))
    if len(axes) > 1 and (widest + 0.04) * len(ticks) > room:
        places = sorted({0, last})
    labels = [wrapped(ticks[place], _LONGEST_TICK) for place in places]
    upright = (widest + 0.04) * len(places) > room
    label = wrapped(name, room, NORMAL if len(axes) == 1 else SMALL)
    for ax in axes:
        ax.set_xticks(places, labels, rotation=90 if upright else 0)
        margin = 0.5 * max(last, 1) / max(len(places) - 1, 1)
        ax.set_xlim(-margin, last + margin)
        ax.set_xlabel(label, size=NORMAL if len(axes) == 1 else SMALL)
    chart.grow(1.1 + height_of(label) + (min(widest, _LONGEST_TICK) if upright else 0))


def _alt(problem: Problem, key: str, metric: str, scores: pd.DataFrame, ticks: list[str]) -> str:
    parts = []
    for method, rows in scores.sort_values("place").groupby("method", sort=False):
        points = zip(rows.value, rows.place, strict=True)
        listed = ", ".join(f"{captions.number(value)} at {ticks[at]}" for value, at in points)
        parts.append(f"{problem.selection.method_label(str(method))}: {listed}")
    opening = f"The {captions.score_name(metric)} by {setting_label(key)} on {problem.name}."
    return f"{opening} {'; '.join(parts)}."
