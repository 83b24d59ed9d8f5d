"""Horizontal bars with their values written at their ends, which need no ticks."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from study.report.figures.text import width_of

BAR = 0.11
"""The thickness of a bar, on an axis that counts inches."""


def labelled_bars(
    ax: Axes,
    places: Sequence[float],
    values: Sequence[float],
    texts: Sequence[str],
    colours: Sequence[str],
) -> None:
    """Draw bars from 0, each with a text beyond its end."""
    ax.barh(places, values, BAR, color=colours, linewidth=0)
    for place, value, text in zip(places, values, texts, strict=True):
        write_beside(ax, value, place, text)
    ax.set_xticks([])
    ax.spines["bottom"].set_visible(False)
    ax.tick_params(axis="y", length=0)


def write_beside(ax: Axes, x: float, y: float, text: str) -> None:
    """Write a text to the right of a point. The axis must leave room for it."""
    label = ax.annotate(text, (x, y), (3, 0), textcoords="offset points", va="center")
    label.set_in_layout(False)


def with_room(span: float, texts: Sequence[str], inches: float) -> float:
    """Return the length of an axis of so many inches that holds this span and then a text."""
    taken = (max(map(width_of, texts), default=0) + 0.06) / inches
    return (span or 1.0) / max(1 - taken, 0.2)
