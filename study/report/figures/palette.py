"""Each method's colour, marker and dashes, which are the same in every figure.

The marker alone tells any two methods apart, so a figure can be printed in greyscale.
"""

from collections.abc import Iterable
from itertools import count, cycle
from typing import Any, NamedTuple

from matplotlib.colors import to_hex, to_rgb

from study.methods import rank, split_name

SOLID, DASHED, DOTTED, DASH_DOT, LONG_DASH = (), (4, 1.5), (1, 1), (4, 1, 1, 1), (8, 1.5)
INK, FAINT, SHADE = "0.1", "0.6", "0.9"
"""The greys of text, of guiding lines, and of regions in the background."""


class Look(NamedTuple):
    """The appearance of a method in a figure. The fields are keywords of matplotlib's `plot`."""

    color: str
    marker: Any
    dashes: tuple[float, ...] = SOLID
    fillstyle: str = "full"

    @property
    def line(self) -> dict[str, Any]:
        """The keywords for a line with markers."""
        face = "white" if self.fillstyle == "none" else self.color
        fill = "full" if self.fillstyle == "none" else self.fillstyle
        marks = {"fillstyle": fill, "markerfacecolor": face, "markerfacecoloralt": "white"}
        return self._asdict() | marks

    @property
    def point(self) -> dict[str, Any]:
        """The keywords for markers alone."""
        keywords = {key: value for key, value in self.line.items() if key != "dashes"}
        return keywords | {"linestyle": "none"}


# Most are from the palettes of Okabe and Ito and of Paul Tol, for colour-blind readers.
_LOOKS = {
    "concrete-heldout": Look("#009E73", "o"),
    "concrete": Look("#D55E00", "^", LONG_DASH),
    "search": Look("#0072B2", "D", DASHED),
    "search-layerwise": Look("#56B4E9", "P", DASH_DOT),
    "search-gp": Look("#332288", "d", DOTTED),
    "grid": Look("#7755DD", "p", DASHED),
    "none": Look("#AAAAAA", "X", DOTTED),
    "none-slow": Look("#BB88EE", "v", DOTTED),
    "fixed": Look("#EEB422", "s", DASH_DOT),
    "ensemble": Look("#EE99AA", "h", DASHED),
    "annealed": Look("#882255", "<", DASH_DOT),
    "late": Look("#BBAA66", ">", DASHED),
    "heldout-fixed": Look("#77DDCC", "8", DOTTED),
    "as-is": Look("#AA4499", "H", DASH_DOT),
    "constant": Look("#000000", (4, 1, 45), DOTTED),
    "linear": Look("#88CCEE", (4, 1, 0), DASH_DOT),
    "boosting": Look("#661100", "*", LONG_DASH),
}
_SPARE_COLOURS = ("#CC3377", "#33BBEE", "#999933", "#222255", "#EE8866")
# For each post-hoc step: what its base's colour is mixed with, its dashes, and its marker's fill.
_STEP_LOOKS = (
    ("black", (3, 1, 1, 1, 1, 1), "none"),
    ("white", (2, 2), "left"),
    ("navy", (6, 1, 2, 1), "top"),
)
_MIXED_SHARE = 0.5


def looks(methods: Iterable[str]) -> dict[str, Look]:
    """Return each method's look. With a post-hoc step, it has its base's shape in another shade."""
    bases = {name: split_name(name)[0] for name in methods}
    found = dict(_LOOKS)
    spares = zip(cycle(_SPARE_COLOURS), count(6), cycle((SOLID, DASHED, DOTTED)))
    for name in sorted(set(bases.values()) - set(found)):
        colour, points, dashes = next(spares)
        found[name] = Look(colour, (points, 1, 0), dashes)
    for name, base in bases.items():
        if step := rank(name)[0]:
            shade, dashes, fill = _STEP_LOOKS[(step - 1) % len(_STEP_LOOKS)]
            found[name] = Look(_mixed(found[base].color, shade), found[base].marker, dashes, fill)
    return {name: found[name] for name in bases}


def _mixed(colour: str, other: str) -> str:
    parts = zip(to_rgb(colour), to_rgb(other), strict=True)
    red, green, blue = (own + _MIXED_SHARE * (added - own) for own, added in parts)
    return to_hex((red, green, blue))
