"""A figure of one dataset and model: its title, panels, curves and legend."""

import math
from collections.abc import Iterable, Sequence

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from study.analysis.problem import Problem
from study.report.figures.palette import looks
from study.report.figures.style import NORMAL, PaperFigure
from study.report.figures.text import height_of, row_places, short_names, width_of, wrapped

MOST_BANDS = 3
"""The most curves in a panel that get bands. More bands would hide the curves."""
_MARGIN = 0.15
_Y_AXIS = 0.75  # About the inches that a y axis takes, with its ticks and its label.
_KEY = 0.4  # The inches that a legend's entry takes beside its text.
_MOST_MARKERS = 20


class Chart:
    """A figure under the dataset's name. It grows by what its title and its legend need.

    Args:
        height: The height of the panels with their axes, in inches.
        columns: How many of a paper's columns it spans.
    """

    def __init__(self, problem: Problem, height: float, columns: int = 1) -> None:
        self.width = columns * problem.selection.options.width
        self.label = problem.selection.method_label
        self.looks = looks(problem.selection.methods)
        self.figure = PaperFigure(figsize=(self.width, height), layout="constrained")
        title = wrapped(problem.name, self.width - _MARGIN, NORMAL)
        self.figure.suptitle(title)
        self.grow(height_of(title) + 0.08)

    def grow(self, inches: float) -> None:
        """Make the figure taller."""
        self.figure.set_figheight(self.figure.get_figheight() + inches)

    def panels(self, rows: int = 1, columns: int = 1, share_y: bool = True) -> list[Axes]:
        """Return a grid of panels, row by row. Those in a column share their x axis."""
        grid = self.figure.subplots(
            rows, columns, sharex="col", sharey="row" if share_y else False, squeeze=False
        )
        return list(grid.flat)

    def panel_width(self, columns: int = 1) -> float:
        """Return about how many inches each of so many panels in a row gets."""
        return (self.width - _Y_AXIS) / columns - 0.04

    def layer_titles(self, layers: Sequence[str]) -> list[str]:
        """Return titles for a row of panels, one for each layer."""
        room = self.panel_width(len(layers))
        return [wrapped(name, room) for name in short_names(layers).values()]

    def method_rows(self, ax: Axes, methods: Sequence[str]) -> list[float]:
        """Label a row for each method on the y axis, make room for them, and return the places."""
        labels = [wrapped(self.label(method), 0.38 * self.width) for method in methods]
        places, height = row_places(labels)
        ax.set_yticks(places, labels)
        ax.set_ylim(height, 0)
        ax.tick_params(axis="y", length=0, pad=5)
        self.grow(height)
        return places

    def curves(self, ax: Axes, table: pd.DataFrame, x: str) -> None:
        """Draw each method's `value` against `x`. A few curves get bands from `low` to `high`."""
        by_method = table.groupby("method", sort=False)
        for method, rows in by_method:
            look, curve = self.looks[str(method)], rows.sort_values(x)
            every = math.ceil(len(curve) / _MOST_MARKERS)
            ax.plot(curve[x], curve.value, markersize=3.5, markevery=every, **look.line)
            if by_method.ngroups <= MOST_BANDS:
                ax.fill_between(curve[x], curve.low, curve.high, color=look.color, alpha=0.15, lw=0)

    def x_label(self, text: str) -> None:
        """Label the x axes of all panels at once. It takes the place of a legend."""
        label = wrapped(text, self.width - _MARGIN, NORMAL)
        self.figure.supxlabel(label)
        self.grow(height_of(label))

    def legend(self, methods: Iterable[str] = (), extra: Sequence[Artist] = ()) -> None:
        """Add a legend below the panels, of the methods' lines and of other labelled artists."""
        keys = [
            Line2D([], [], label=self.label(method), **self.looks[method].line)
            for method in dict.fromkeys(methods)
        ]
        handles, room = [*keys, *extra], self.width - _MARGIN
        texts = [wrapped(str(handle.get_label()), room - _KEY) for handle in handles]
        for count in range(len(texts), 0, -1):
            columns = _split(texts, count)
            if sum(max(map(width_of, column)) + _KEY for column in columns) <= room:
                break
        self.figure.legend(
            handles,
            texts,
            loc="outside lower center",
            ncols=len(columns),
            frameon=False,
            handlelength=2.6,
            handletextpad=0.4,
            columnspacing=0.8,
            labelspacing=0.25,
            borderpad=0.1,
        )
        self.grow(max(sum(map(height_of, column)) for column in columns) + 0.1)


def _split(texts: list[str], count: int) -> list[list[str]]:
    """Return the texts in columns as matplotlib fills them: the first ones get one more."""
    size, longer = divmod(len(texts), count)
    starts = [column * size + min(column, longer) for column in range(count + 1)]
    return [texts[starts[column] : starts[column + 1]] for column in range(count)]
