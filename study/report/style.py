"""The look that all figures share."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

LOWEST_RATE = 1e-5
"""Collapsed rates are drawn here, or they would squeeze the others off the axis."""

ERROR_BAND: dict[str, Any] = {"errorbar": "se", "err_kws": {"linewidth": 0}}

_LETTERS_PER_INCH = 15
_COMPACT: dict[str, Any] = {
    "frameon": False,
    "handlelength": 1.3,
    "handletextpad": 0.4,
    "columnspacing": 0.8,
    "labelspacing": 0.2,
}

# Okabe and Ito's colour-blind-safe palette. Markers carry the same information in greyscale.
_LOOKS = {
    "none": ("#888888", "X"),
    "fixed": ("#E69F00", "s"),
    "search": ("#0072B2", "D"),
    "search-layerwise": ("#56B4E9", "P"),
    "concrete": ("#D55E00", "^"),
    "concrete-heldout": ("#009E73", "o"),
    "ensemble": ("#CC79A7", "v"),
    "as-is": ("#000000", "<"),
}
_OWN_LOOKS = (("#882255", "h"), ("#332288", ">"), ("#999933", "p"), ("#661100", "d"))


def colours(methods: Sequence[str]) -> dict[str, str]:
    return {method: _look(method, methods)[0] for method in methods}


def markers(methods: Sequence[str]) -> dict[str, str]:
    return {method: _look(method, methods)[1] for method in methods}


def _look(method: str, methods: Sequence[str]) -> tuple[str, str]:
    own = sorted(name for name in methods if name not in _LOOKS)
    return _LOOKS.get(method) or _OWN_LOOKS[own.index(method) % len(_OWN_LOOKS)]


def method_lines(methods: Sequence[str]) -> dict[str, Any]:
    """seaborn's arguments for one marked line per method."""
    return {
        "hue": "method",
        "style": "method",
        "palette": colours(methods),
        "markers": markers(methods),
        "dashes": False,
        "markersize": 3,
        "markeredgewidth": 0,
        "legend": False,
    }


@contextmanager
def paper_style() -> Iterator[None]:
    sizes = (
        "font.size",
        "axes.labelsize",
        "axes.titlesize",
        "figure.titlesize",
        "figure.labelsize",
    )
    small = ("xtick.labelsize", "ytick.labelsize", "legend.fontsize")
    settings = {
        **sns.axes_style("ticks"),
        **sns.plotting_context("paper", font_scale=0.8),
        **dict.fromkeys(sizes, 8),
        **dict.fromkeys(small, 7),
        "font.sans-serif": ["DejaVu Sans"],  # Ships with matplotlib, so all machines agree.
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.linewidth": 0.6,
        **{f"{axis}tick.major.{k}": v for axis in "xy" for k, v in (("size", 3), ("width", 0.6))},
        "lines.linewidth": 1.1,
        "lines.markersize": 4,
        "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
        "text.parse_math": False,  # A name with dollar signs stays text.
    }
    with mpl.rc_context(settings):
        yield


def new_figure(
    title: str, inches: tuple[float, float], rows: int, columns: int
) -> tuple[Figure, list[Axes]]:
    """Panels side by side share their y axis, and panels above each other their x axis."""
    figure = Figure(figsize=inches, layout="constrained")
    figure.suptitle(textwrap.fill(title, round(_LETTERS_PER_INCH * inches[0])))
    axes = figure.subplots(rows, columns, sharex="col", sharey="row", squeeze=False)
    return figure, list(axes.flat)


def method_legend(figure: Figure, labels: Mapping[str, str], extra: Sequence[Artist] = ()) -> None:
    """Below the panels, in as many columns as fit."""
    methods, room = list(labels), round(_LETTERS_PER_INCH * figure.get_figwidth())
    lines = [
        Line2D([], [], color=c, marker=markers(methods)[m]) for m, c in colours(methods).items()
    ]
    texts = [*labels.values(), *(str(artist.get_label()) for artist in extra)]
    columns = max(1, min(len(texts), room // (max(map(len, texts)) + 1)))
    texts = [textwrap.fill(text, room - 6) for text in texts]
    figure.legend([*lines, *extra], texts, loc="outside lower center", ncols=columns, **_COMPACT)


def legend_above(ax: Axes, handles: Sequence[Artist]) -> None:
    place: dict[str, Any] = {
        "loc": "lower center",
        "bbox_to_anchor": (0.5, 1),
        "borderaxespad": 0,
        "borderpad": 0,
    }
    ax.legend(handles=handles, ncols=4, fontsize=6, **place, **_COMPACT | {"handlelength": 2})


def short(layer: str) -> str:
    """A module's path, cut to the start that fits above a narrow panel."""
    return textwrap.shorten(layer.replace(".", " "), 10, placeholder="") or layer[:10]


def plain_log_ticks(axis: Axis, most: int = 5) -> None:
    """Label a logarithmic axis with plain numbers, and between decades where it is short."""
    low, high = axis.get_view_interval()
    between = (1, 2, 5) if high / low < 10 else (1, 3) if high / low < 10 ** (most / 2) else (1,)
    axis.set_major_locator(LogLocator(subs=between, numticks=most if between == (1,) else 99))
    axis.set_major_formatter(FuncFormatter(lambda x, _: f"{x / 1e3:g}k" if x >= 1e3 else f"{x:g}"))
    axis.set_minor_locator(NullLocator())  # They are most of a figure's drawing time.


def rate_axis(ax: Axes) -> None:
    ax.set(yscale="log", ylabel="dropout rate p")
    ax.set_ylim(top=1)
    plain_log_ticks(ax.yaxis, most=8)


def save(figure: Figure, stem: Path) -> None:
    """As PNG and PDF, without dates, so that a rebuild gives the same bytes."""
    figure.savefig(f"{stem}.png", dpi=300, metadata={"Software": None})
    figure.set_layout_engine("none")  # The first save has done the layout, which is slow.
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
