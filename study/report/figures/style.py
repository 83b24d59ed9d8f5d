"""The look that all figures share."""

import io
import textwrap
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate
from pathlib import Path
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from study.analysis.problem import Problem
from study.report.figures.font import WHOLE_FONT, quick_families
from study.report.figures.palette import dashes, looks

LOWEST_RATE = 1e-5
"""Collapsed rates are drawn here, or they would squeeze the others off the axis."""

PAPER: dict[Any, Any] = {
    **sns.axes_style("ticks"),
    **sns.plotting_context("paper", font_scale=0.8),
    **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize"), 8),
    **dict.fromkeys(("figure.labelsize", "figure.titlesize"), 8),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 7),
    "font.sans-serif": [WHOLE_FONT],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    **{f"{axis}tick.major.{k}": v for axis in "xy" for k, v in (("size", 3), ("width", 0.6))},
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "text.parse_math": False,  # A name with dollar signs stays text.
}

_LETTERS_PER_INCH = 15
_COMPACT: dict[str, Any] = {
    "frameon": False,
    "handlelength": 2,
    "handletextpad": 0.4,
    "columnspacing": 0.8,
    "labelspacing": 0.2,
}


class PaperFigure(Figure):
    """It keeps its fonts wherever it is saved, and shows in a notebook without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with rc_context(PAPER):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=150)
        return buffer.getvalue()


class Chart:
    """A figure of one problem. Panels in a row share their y axis, and in a column their x axis."""

    def __init__(
        self,
        problem: Problem,
        rows: int = 1,
        columns: int = 1,
        height: float = 2.6,
        share_y: bool = True,
    ) -> None:
        width = problem.selection.options.width
        self._label, self._letters = problem.selection.label, round(_LETTERS_PER_INCH * width)
        self.looks = looks(problem.selection.methods)
        self.dashes = {arm.method: dashes(arm.role) for arm in problem.selection.manifest.arms}
        self.figure = PaperFigure(figsize=(width, height), layout="constrained")
        self.figure.suptitle(textwrap.fill(problem.name, self._letters))
        axes = self.figure.subplots(
            rows, columns, sharex="col", sharey="row" if share_y else False, squeeze=False
        )
        self.axes: list[Axes] = list(axes.flat)

    def lines(self, ax: Axes, table: pd.DataFrame, x: str, y: str, **options: Any) -> None:
        """One marked line per method. The options are seaborn's."""
        defaults = {
            "style": "method",
            "palette": {method: look.color for method, look in self.looks.items()},
            "markers": {method: look.marker for method, look in self.looks.items()},
            "dashes": self.dashes,
            "markersize": 3,
            "markeredgewidth": 0,
            "errorbar": None,
            "err_kws": {"linewidth": 0, "alpha": 0.13},
        }
        sns.lineplot(table, x=x, y=y, hue="method", legend=False, ax=ax, **defaults | options)

    def with_legend(self, methods: Iterable[str], extra: Sequence[Artist] = ()) -> Figure:
        """Below the panels, in as many columns as fit."""
        keys = {
            method: Line2D(
                [], [], linestyle=(0, self.dashes[method] or ()), **self.looks[method]._asdict()
            )
            for method in dict.fromkeys(methods)
        }
        texts = [*map(self._label, keys), *(str(artist.get_label()) for artist in extra)]
        # A key is as wide as five letters, and the legend's letters are smaller than the title's.
        widths = accumulate(sorted((len(text) + 5 for text in texts), reverse=True))
        most = max(1, sum(width <= 1.25 * self._letters for width in widths))
        texts = [textwrap.fill(text, self._letters - 6) for text in texts]
        handles = [*keys.values(), *extra]
        for columns in range(most, 0, -1):
            self.figure.legends.clear()
            legend = self.figure.legend(
                handles, texts, loc="outside lower center", ncols=columns, **_COMPACT
            )
            if legend.get_window_extent().width <= self.figure.bbox.width:
                break
        self.figure.set_figheight(self.figure.get_figheight() + 0.12 * (len(texts) // columns - 2))
        return self.figure


def legend_above(ax: Axes, handles: Sequence[Artist]) -> None:
    tight = _COMPACT | {"handlelength": 2, "borderaxespad": 0, "borderpad": 0, "fontsize": 6}
    columns = 4 if all(len(str(handle.get_label())) <= 10 for handle in handles) else 2
    ax.legend(handles=handles, ncols=columns, loc="lower center", bbox_to_anchor=(0.5, 1), **tight)


def short_names(layers: Collection[str]) -> dict[str, str]:
    """Modules' paths, cut to a start that fits above a narrow panel, or else to differing ends."""
    names = {
        layer: textwrap.shorten(layer.replace(".", " "), 10, placeholder="") or layer[:10]
        for layer in layers
    }
    for parts in range(2, max((layer.count(".") for layer in layers), default=0) + 3):
        if len(set(names.values())) < len(names):
            names = {layer: " ".join(layer.split(".")[-parts:]) for layer in layers}
    return names


def plain_number(value: float, _position: object = None) -> str:
    if value >= 1e6:
        return f"{value / 1e6:g}M"
    return f"{value / 1e3:g}k" if value >= 1e3 else f"{value:g}"


def plain_log_ticks(axis: Axis, most: int = 5) -> None:
    """Label a logarithmic axis with plain numbers, and between decades where it is short."""
    low, high = axis.get_view_interval()
    between = (1, 2, 5) if high / low < 10 else (1, 3) if high / low < 10 ** (most / 2) else (1,)
    axis.set_major_locator(LogLocator(subs=between, numticks=most if between == (1,) else 99))
    axis.set_major_formatter(FuncFormatter(plain_number))
    axis.set_minor_locator(NullLocator())  # They are most of a figure's drawing time.


def cost_axis(ax: Axes, costs: "pd.Series[float]") -> None:
    """Logarithmic, unless nothing has a cost, as in a study of references alone."""
    if costs.any():
        ax.set(xscale="log", xlim=(costs.min() / 2, costs.max() * 2))
        plain_log_ticks(ax.xaxis, most=4)
    else:
        ax.set(xlim=(-1, 1), xticks=[0])


def rate_axis(ax: Axes) -> None:
    ax.set(yscale="log", ylabel="dropout rate p")
    ax.set_ylim(top=1)
    plain_log_ticks(ax.yaxis, most=8)


def for_report() -> AbstractContextManager[None]:
    """The look for figures that are only saved. Their font has no italics for a user to choose."""
    return rc_context(PAPER | {"font.family": quick_families()})


def save(figure: Figure, stem: Path) -> None:
    """As PNG and PDF, without dates, so that a rebuild gives the same bytes."""
    # While a figure has a layout engine, each save lays it out anew and draws it twice.
    figure.set_dpi(300)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    with rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)
    figure.savefig(f"{stem}.png", dpi=300, metadata={"Software": None})
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
