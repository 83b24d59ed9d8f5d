"""How each layer's dropout rate moves in training, from each starting rate."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D

from study.analysis.problem import Problem, without_posthoc
from study.analysis.robustness import varies_start
from study.config.keys import as_typed
from study.report.figures import captions, palette
from study.report.figures.chart import Chart
from study.report.figures.drawing import Drawing
from study.report.figures.landscape import single_rate_search
from study.report.figures.palette import INK, Look
from study.report.figures.scales import LOWEST_RATE, plain_number, rate_y_axis
from study.report.figures.summaries import floored, medians, without_steps
from study.report.figures.text import height_of, wrapped
from study.report.layers import spaced
from study.report.numbers import rate

MOST_LAYERS = 4
_ROW_HEIGHT = 1.05
_CURVE = ["method", "start", "layer"]
_OWN_SCHEDULE = "its own schedule"
_DASHES = (palette.SOLID, palette.DASHED, palette.DOTTED, palette.DASH_DOT, palette.LONG_DASH)


def rate_trajectories(problem: Problem) -> Drawing | None:
    """Draw a row of panels for each method, a panel for each layer and a line for each start."""
    paths = without_posthoc(problem.rows(problem.selection.trajectories))
    paths = paths[varies_start(paths.condition)]
    if paths.empty or problem.info.task == "control":
        return None
    data = _summary(problem, paths)
    methods = list(data.method.unique())
    own_layers = {m: list(data.layer[data.method == m].unique()) for m in methods}
    layers = {method: spaced(names, MOST_LAYERS) for method, names in own_layers.items()}
    data = pd.concat(data[(data.method == m) & data.layer.isin(layers[m])] for m in methods)
    starts = _start_looks(list(data.start.unique()))
    searched = single_rate_search(problem)
    searched_rate = None
    if searched:
        searched_rate = max(problem.saved_rates(searched).values(), default=0.0)

    chart = Chart(problem, height=0.35)
    columns = max(map(len, layers.values()))
    panels = chart.panels(len(methods), columns)
    keys = _keys(starts)
    if searched:
        level: dict[str, Any] = {
            "color": chart.looks[searched].color,
            "linewidth": 0.6,
            "zorder": 1,
        }
        keys.append(Line2D([], [], label=f"rate chosen by {chart.label(searched)}", **level))
    last = int(data.step.max())
    for row, method in enumerate(methods):
        axes = panels[row * columns : (row + 1) * columns]
        _title_row(chart, axes, method, layers[method])
        for ax, layer in zip(axes, layers[method], strict=False):
            _draw_layer(ax, data[(data.method == method) & (data.layer == layer)], starts)
            if searched_rate is not None:
                ax.axhline(max(searched_rate, LOWEST_RATE), **level)
        rate_y_axis(axes[0])
        for ax in axes[1:]:
            ax.tick_params(left=False)
    for ax in panels[-columns:]:
        ax.set(xlabel="step", xlim=(-0.08 * last, 1.12 * last))
        ax.set_xticks([0, last], ["0", plain_number(last)])
        ax.get_xticklabels()[-1].set_horizontalalignment("right")
    chart.legend(extra=keys)

    moving = [*without_steps(problem.planned("learned")), *methods]
    caption = captions.sentences(
        "The rates of the methods that change them in training.",
        "Lines that end together have forgotten their start." if len(starts) > 1 else "",
        "Lines are medians over seeds, and bands span the quartiles. A marker stands at the saved "
        "models' median step and median rate: the model that is tested is the best on the "
        "validation data, not the last."
        if data.seeds.max() > 1
        else "A marker stands at the saved model: the best on the validation data, not the last.",
        captions.some_layers(layers[methods[0]], len(own_layers[methods[0]])),
        captions.left_out(problem, methods, "no rates were recorded", dict.fromkeys(moving)),
    )
    return Drawing(chart.figure, data, caption, _alt(problem, data))


def _summary(problem: Problem, paths: pd.DataFrame) -> pd.DataFrame:
    """Return each curve's points, and one more point for its saved models."""
    starts = pd.DataFrame(
        [(arm.method, arm.condition, _start(arm.settings.get("init_p"))) for arm in problem.arms],
        columns=["method", "condition", "start"],
    )
    paths = paths.merge(starts)
    drawn = set(zip(paths.method, paths.condition, paths.seed, strict=True))
    saved = pd.DataFrame(
        [
            (run.arm.method, run.arm.condition, layer, run.chosen.best.step, p)
            for run in problem.runs
            if (run.arm.method, run.arm.condition, run.seed) in drawn
            for layer, p in zip(run.chosen.layers, run.chosen.best.rates, strict=True)
        ],
        columns=["method", "condition", "layer", "step", "p"],
    ).merge(starts)
    steps = saved.groupby(_CURVE).step.median().reset_index()
    curves = medians(paths, [*_CURVE, "step"], "p").assign(saved=False)
    marks = medians(saved, _CURVE, "p").merge(steps).assign(saved=True)
    return pd.concat([curves, marks], ignore_index=True)


def _start(value: object) -> str:
    return _OWN_SCHEDULE if value is None else as_typed(value)


def _start_looks(starts: list[str]) -> dict[str, Look]:
    """Return looks from dark to light as the start rises, in other colours than the methods'."""

    def order(start: str) -> tuple[float, str]:
        try:
            return float(start), start
        except ValueError:
            return np.inf, start

    colours = (to_hex(colormaps["inferno"](share)) for share in np.linspace(0.1, 0.76, len(starts)))
    found = map(Look, colours, cycle("o"), cycle(_DASHES))
    return dict(zip(sorted(starts, key=order), found, strict=True))


def _keys(starts: dict[str, Look]) -> list[Artist]:
    keys: list[Artist] = []
    for start, look in starts.items():
        label = start if start == _OWN_SCHEDULE else f"start {start}"
        keys.append(Line2D([], [], label=label, color=look.color, dashes=look.dashes))
    saved = Line2D([], [], label="saved model", marker="o", color=INK, mfc="white", ls="none")
    return [*keys, saved]


def _title_row(chart: Chart, axes: list[Axes], method: str, layers: list[str]) -> None:
    """Name each panel's layer, and the method above them."""
    titles = chart.layer_titles(layers)
    for ax, title in zip(axes, titles, strict=False):
        ax.set_title(title)
    name = wrapped(chart.label(method), chart.panel_width(), bold=True)
    name += "\n" * max(title.count("\n") + 1 for title in titles)
    # A long title would push the panels apart, so a blank one only keeps its lines free.
    axes[0].set_title("\n".join(" " for _ in name.split("\n")), loc="left")
    place: dict[str, Any] = {
        "xycoords": "axes fraction",
        "textcoords": "offset points",
        "va": "bottom",
    }
    axes[0].annotate(name, (0, 1), (0, 3), weight="bold", in_layout=False, **place)
    chart.grow(_ROW_HEIGHT + height_of(name))


def _draw_layer(ax: Axes, data: pd.DataFrame, starts: dict[str, Look]) -> None:
    for start, rows in floored(data, LOWEST_RATE).groupby("start", sort=False):
        look, path, saved = starts[str(start)], rows[~rows.saved], rows[rows.saved]
        path = path.sort_values("step")
        ax.fill_between(path.step, path.low, path.high, color=look.color, alpha=0.12, lw=0)
        ax.plot(path.step, path.value, color=look.color, dashes=look.dashes, linewidth=1)
        ax.plot(saved.step, saved.value, "o", color=look.color, mfc="white", mew=1, zorder=3)


def _alt(problem: Problem, data: pd.DataFrame) -> str:
    parts = []
    for (method, start), saved in data[data.saved].groupby(["method", "start"], sort=False):
        origin = f"on {start}" if start == _OWN_SCHEDULE else f"from {start}"
        rates = ", ".join(map(rate, saved.value))
        parts.append(f"{problem.selection.method_label(str(method))} {origin}: {rates}")
    return (
        f"Each layer's dropout rate against the training step on {problem.name}. The saved "
        f"models' rates, by layer. {'; '.join(parts)}."
    )
