"""Fits labels of any length into the room that a figure has for them."""

import textwrap
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import accumulate

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from study.report.figures.font import WHOLE_FONT
from study.report.figures.style import SMALL

LINE = 0.125
"""The height of a line of text, in inches."""
_ROW_GAP = 0.04
_MOST_LINES = 4


@lru_cache(maxsize=4096)
def width_of(text: str, size: float = SMALL, bold: bool = False) -> float:
    """Return the width of the text's longest line, in inches."""
    font = FontProperties(family=[WHOLE_FONT], size=size, weight="bold" if bold else "normal")
    lines = text.split("\n")
    return max(text_to_path.get_text_width_height_descent(s, font, False)[0] for s in lines) / 72


def height_of(text: str) -> float:
    """Return the height of the text's lines, in inches."""
    return LINE * (text.count("\n") + 1)


def wrapped(text: str, inches: float, size: float = SMALL, bold: bool = False) -> str:
    """Break the text into lines that fit.

    A very long one loses its middle, since similar labels tend to differ at their ends.
    """
    letters, lines = len(text), text.split("\n")
    while letters > 1 and width_of("\n".join(lines), size, bold) > inches:
        letters = max(map(len, lines)) - 1
        wrap = textwrap.TextWrapper(letters, break_on_hyphens=False).wrap
        lines = [part for line in text.split("\n") for part in wrap(line)]
    if len(lines) > _MOST_LINES:
        lines = [*lines[: _MOST_LINES - 2], "\N{HORIZONTAL ELLIPSIS}", lines[-1]]
    return "\n".join(lines)


def row_places(labels: Sequence[str]) -> tuple[list[float], float]:
    """Return the middle of each label's row and the height of all rows, in inches from the top."""
    heights = [height_of(label) + _ROW_GAP for label in labels]
    ends = accumulate(heights)
    return [end - height / 2 for end, height in zip(ends, heights, strict=True)], sum(heights)


def short_names(layers: Collection[str]) -> dict[str, str]:
    """Return the ends of modules' paths: two parts, or as many as it takes to tell them apart."""
    parts = 2
    while True:
        names = {layer: " ".join(layer.split(".")[-parts:]) for layer in layers}
        is_whole = all(layer.count(".") < parts for layer in layers)
        if is_whole or len(set(names.values())) == len(names):
            return {layer: f"layer {n}" if n.isdecimal() else n for layer, n in names.items()}
        parts += 1
