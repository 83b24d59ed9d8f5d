"""Generated tables: those on which the defaults were developed, and the paper's line."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from datamodules.core.splits import Fixed
from datamodules.tables.table import Table

Array = NDArray[np.float64]


def _friedman(x: Array) -> Array:
    """Return Friedman's (1991) first function. Columns past the fifth are irrelevant."""
    a, b, c, d, e = x.T[:5]
    return np.asarray(10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e)


def _arm(x: Array) -> Array:
    """Return the reach of a planar arm whose joint angles are the columns."""
    return np.asarray(np.abs(np.exp(1j * np.cumsum(2.5 * (x - 0.3), axis=1)).sum(1)))


def _growth(x: Array) -> Array:
    """Return a steep, skewed response to one column, bent by two others."""
    return np.asarray(np.exp(4 * x[:, 0]) * (1 + 0.3 * x[:, 1] * x[:, 2]))


def _terraces(x: Array) -> Array:
    """Return a trend with jumps, as tariffs and categories give."""
    jumps = (x[:, 0] > 0.5) * (1 + x[:, 1]) + (x[:, 2] > 0.7) * (x[:, 3] < 0.4)
    return np.asarray(jumps + x[:, 4:].sum(1) / 2)


class Recipe(NamedTuple):
    """The recipe of a generated table: uniform features, and a target of signal plus noise."""

    signal: Callable[[Array], Array]
    rows: int
    columns: int
    noise: float
    """The noise's scale, as a share of the signal's standard deviation."""
    kind: Literal["even", "uneven", "heavy", "classes"] = "even"
    """The noise: Gaussian (`even`), heteroscedastic (`uneven`) or Student-t (`heavy`). With
    `classes` it is Gaussian, and the target is cut into its four quartiles."""


RECIPES = {
    "growth-300": Recipe(_growth, 300, 6, 0.04, "uneven"),
    "friedman-500": Recipe(_friedman, 500, 12, 0.3, "heavy"),
    "terraces-1k": Recipe(_terraces, 1_000, 8, 0.08),
    "friedman-2k": Recipe(_friedman, 2_000, 10, 1.0),
    "arm-8k": Recipe(_arm, 8_000, 7, 0.1, "uneven"),
    "friedman-10k": Recipe(_friedman, 10_000, 15, 0.01),
    "terraces-40k": Recipe(_terraces, 40_000, 9, 0.3, "uneven"),
    "bands-2k": Recipe(_friedman, 2_000, 20, 0.2, "classes"),
}


def load(name: str) -> Table:
    """Generate the table of this name in `RECIPES`."""
    signal, rows, columns, level, kind = RECIPES[name]
    generator = np.random.RandomState(0)  # The one NumPy generator whose stream never changes.
    x = generator.uniform(size=(rows, columns))
    noise = generator.standard_t(3, rows) if kind == "heavy" else generator.standard_normal(rows)
    if kind == "uneven":
        noise *= 0.2 + 1.6 * x[:, 0]
    clean = signal(x)
    # Rounded, so that the digest does not depend on the last bit of a machine's sine.
    y = (clean + level * clean.std() * noise).round(6)
    if kind == "classes":
        return Table(x, np.digitize(y, np.quantile(y, [0.25, 0.5, 0.75])), tuple("abcd"))
    return Table(x, y)


def line() -> Table:
    """Return the paper's synthetic data: y = 2x + 8 + unit noise, with a standard normal x."""
    x, noise = np.random.RandomState(0).standard_normal((2, 12_000)).round(6)
    return Table(x[:, None], 2 * x + 8 + noise, split=Fixed(validation=1_000, test=1_000))
