"""Each method's colour and marker. In greyscale, markers tell methods apart, and dashes roles."""

from collections.abc import Iterable
from itertools import chain, count, cycle
from typing import Any, NamedTuple

from study.methods import method_for, rank, split_name
from study.methods.base import Role


class Look(NamedTuple):
    color: str
    marker: Any


# Colours that stay apart for the colour-blind, by a method's place in its role.
_PALETTES = {
    "learned": [Look("#009E73", "o"), Look("#D55E00", "^")],
    "searched": [Look("#0072B2", "D"), Look("#56B4E9", "P"), Look("#332288", "d")],
    "control": [
        Look("#888888", "X"),
        Look("#E69F00", "s"),
        Look("#CC79A7", "v"),
        Look("#882255", "h"),
        Look("#117733", "p"),
        Look("#555555", (4, 1, 0)),
    ],
    "reference": [
        Look("#000000", "<"),
        Look("#BBBBBB", "H"),
        Look("#999933", "8"),
        Look("#661100", ">"),
    ],
}
_DASHES = {"learned": "", "searched": (4, 1.5), "control": (1, 1), "reference": (4, 1, 1, 1)}
_SPARE_COLOURS = ("#AA4499", "#44AA99", "#CC6677", "#DDCC77")


def dashes(role: Role) -> Any:
    return _DASHES[role]


def looks(methods: Iterable[str]) -> dict[str, Look]:
    """Those past their palette's end take spare looks. METHOD+STEP takes only a spare marker."""
    stars = ((points, 1, angle) for points in count(5) for angle in (0, 180 / points))
    colours, markers = cycle(_SPARE_COLOURS), chain("*", stars)
    bases = {name: split_name(name)[0] for name in methods}
    found: dict[str, Look] = {}
    for name in sorted({*bases, *bases.values()}, key=lambda name: (rank(name), name)):
        (step, place), palette = rank(name), _PALETTES[method_for(name).role]
        if step:
            found[name] = Look(found[bases[name]].color, next(markers))
        elif place < len(palette):
            found[name] = palette[place]
        else:
            found[name] = Look(next(colours), next(markers))
    return found
