"""Predictions row by row: as plain arrays, and as the columns that users get."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
"""Arrays by column name, each with a first axis of rows. A class is given by its index."""


def named_columns(arrays: Mapping[str, NDArray[Any]], classes: Sequence[str]) -> Arrays:
    """Return the columns that users see: with classes by name, and a probability for each."""
    columns: Arrays = {}
    names = np.array(classes, dtype=object)
    for name, values in arrays.items():
        if name == "probabilities":
            columns |= {f"probability_{c}": p for c, p in zip(classes, values.T, strict=True)}
        elif name == "set_95":
            columns[name] = np.array([" | ".join(names[row]) for row in values], dtype=object)
        elif classes and name in ("target", "prediction"):
            columns[name] = names[values]
        else:
            columns[name] = values
    return columns
