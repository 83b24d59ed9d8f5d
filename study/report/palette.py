"""Each method's colour and marker. The marker alone tells methods apart in greyscale."""

from collections.abc import Iterable
from itertools import chain, count, cycle
from typing import Any, NamedTuple

from study.methods import method_for, rank, split_name


class Look(NamedTuple):
    color: str
    marker: Any


# Okabe and Ito's colour-blind-safe palette, by a method's place in its role.
_PALETTES = {
    "learned": [Look("#009E73", "o"), Look("#D55E00", "^")],
    "searched": [Look("#0072B2", "D"), Look("#56B4E9", "P")],
    "control": [Look("#888888", "X"), Look("#E69F00", "s"), Look("#CC79A7", "v")],
    "reference": [Look("#000000", "<")],
}
_SPARE_COLOURS = ("#882255", "#332288", "#999933", "#661100", "#44AA99", "#AA4499", "#CC6677")


def looks(methods: Iterable[str]) -> dict[str, Look]:
    """Those past their palette's end take spare looks. METHOD+STEP takes only a spare marker."""
    stars = ((points, 1, angle) for points in count(4) for angle in (0, 180 / points))
    colours, markers = cycle(_SPARE_COLOURS), chain("h>pd", stars)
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
