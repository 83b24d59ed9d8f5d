"""Every dataset that a study can name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from datamodules import bundled, generated, mnist, uci
from datamodules.base import Dataset


class Entry(NamedTuple):
    summary: str
    load: Callable[[Path], Dataset]
    """Takes the data directory."""


def _offline(summary: str, load: Callable[[str], Dataset], name: str) -> Entry:
    return Entry(summary, lambda _data_dir: load(name))


DATASETS = {
    "diabetes": _offline("regression, 442 rows, bundled", bundled.load, "diabetes"),
    "digits": _offline("10 classes, 1,797 images, bundled", bundled.load, "digits"),
    "breast-cancer": _offline("2 classes, 569 rows, bundled", bundled.load, "breast-cancer"),
    **{
        name: Entry(f"regression, {spec.rows:,} rows, UCI", partial(uci.load, name))
        for name, spec in uci.SETS.items()
    },
    **{
        name: Entry("10 classes, 70,000 images", partial(mnist.load, name))
        for name in ("mnist", "fashion-mnist")
    },
    **{
        name: _offline(f"{recipe.rows:,} generated rows", generated.load, name)
        for name, recipe in generated.RECIPES.items()
    },
}
