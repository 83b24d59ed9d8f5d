"""Tells class indices from grey levels, which decides whether 255 in a mask is void or a class."""

from collections.abc import Collection

import numpy as np

from datamodules.core.descriptions import VOID

_LARGEST_SPARSE_INDEX = 40
"""Values up to this are class indices however few they are, such as 0 and 15 of Pascal VOC."""
_WIDEST_MEAN_STEP = 8
"""Larger values are class indices only if they lie at most this far apart on average."""


def are_class_indices(values: Collection[int]) -> bool:
    """Return whether the values other than 255 are small or lie close together, as indices do."""
    others = [value for value in values if value != VOID]
    largest = max(others, default=0)
    return largest <= max(_LARGEST_SPARSE_INDEX, _WIDEST_MEAN_STEP * len(others))


def are_grey_levels(values: Collection[int]) -> bool:
    """Return whether the values divide black to white evenly, as 0, 128 and 255 do."""
    even_levels = np.linspace(0, 255, len(values))
    return bool(np.abs(np.array(sorted(values)) - even_levels).max() <= 1)
