"""Recognises columns that give the target away, and that new rows would not have."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from datamodules.core.columns import Column, Numbers
from datamodules.core.names import words
from datamodules.tables.cells import FEW_VALUES, NEARLY_ALL
from datamodules.tables.resemblance import Targets
from datamodules.tables.time_order import is_named_like_time

_IDENTIFIER = re.compile(
    r"(?i:unnamed: \d+|(.*[\s_.-])?(id|uuid|index|idx)|row|row.?(no|number)|no\.?|#)|.*[a-z]I[dD]"
)
_SAMPLE = 1_000
"""The number of rows that are tried first. Nearly every column already fails a test on those."""
_UNIQUE_SHARE = 0.98
"""A running number has more distinct values than this share of its rows, which allows for a few
duplicated rows."""


def recodes_target(column: Column, values: Numbers, targets: Targets) -> bool:
    """Return whether a column is the target under other names, or on another scale.

    Missing values do not hide that, and neither does a column whose mere presence is the class.
    """
    is_missing = column.is_missing(values)
    if is_missing.any() and _matches(is_missing.astype(np.float64), targets.values):
        return True
    if is_missing.mean() > 0.5:
        return False
    may_be_rescaled = column.kind == "number" and not targets.are_classes
    if is_missing.any() and column.kind == "category" and _matches(values, targets.values):
        return True
    return _matches(values[~is_missing], targets.values[~is_missing], may_be_rescaled)


def is_named_like_an_identifier(name: str) -> bool:
    """Return whether this is a name such as `id`, `row_no`, `UserID` or `Unnamed: 0`."""
    return bool(_IDENTIFIER.fullmatch(name))


def is_row_identifier(column: Column, values: Numbers, targets: Targets) -> bool:
    """Return whether a column of numbers only tells the rows apart.

    In a file that was once sorted by its target, such a number predicts the target.
    """
    if column.name == "Unnamed: 0":  # The index that pandas writes.
        return bool((values % 1 == 0).all())
    if (values[:_SAMPLE] % 1 > 0).any() or (values % 1 > 0).any():
        return False
    rows = np.flatnonzero(~np.isnan(values))
    known = values[rows]
    distinct = len(pd.unique(known))
    if distinct <= NEARLY_ALL * len(values):
        return False
    if is_named_like_an_identifier(column.name):
        return True
    steps = np.diff(known)
    if known[0] in (0, 1) and (steps == 1).all():
        return True
    if is_named_like_time(column.name):
        return False
    # These fill over half of their range without repeating, as measurements would not.
    is_packed = np.ptp(known) < 2 * distinct and distinct > _UNIQUE_SHARE * len(known)
    if not targets.are_classes:
        # A target that follows the number makes it the setting of an experiment, such as a dose.
        return bool(is_packed and not targets.follow(values, rows))
    in_order = rows[np.argsort(known)]
    spacings = np.diff(values[in_order])
    is_even = np.mean(spacings == np.median(spacings)) > NEARLY_ALL
    is_ordered = (steps > 0).all() or (steps < 0).all()
    return bool(is_packed or ((is_even or is_ordered) and targets.come_in_blocks(in_order)))


def marks_a_class(
    column: Column, values: Numbers, targets: Targets, classes: Sequence[str]
) -> bool:
    """Return whether a column such as `is_setosa` is part of a one-hot encoding of the target.

    Its name must end in the class's, since a real feature may mark a class too, as feathers do.
    """
    name = f" {words(column.name)}"
    return any(
        name.endswith(f" {words(label)}") and _matches(values, targets.values == index)
        for index, label in enumerate(classes)
    )


def _matches(x: Numbers, y: NDArray[Any], may_be_rescaled: bool = False) -> bool:
    """Return whether `x` is `y` under other names or, if that is allowed, on another scale."""
    step = max(1, len(x) // _SAMPLE)
    for part in (slice(None, None, step), slice(None)):
        is_rescaling = may_be_rescaled and _is_rescaling(x[part], y[part])
        if not (is_rescaling or _is_renaming(x[part], y[part])):
            return False
    return len(pd.unique(y)) > 1


def _is_renaming(x: Numbers, y: NDArray[Any]) -> bool:
    """Return whether the values correspond one to one."""
    count = len(pd.unique(x))
    if count != len(pd.unique(y)):
        return False
    # Any column of measurements corresponds one to one to a target of measurements.
    if count > min(FEW_VALUES, len(y) / 2) and y.dtype.kind == "f":
        return np.array_equal(x, y)
    return len(pd.DataFrame({"x": x, "y": y}).drop_duplicates()) == count


def _is_rescaling(x: Numbers, y: NDArray[Any]) -> bool:
    """Return whether y never falls, or never rises, as x rises. Either may have been rounded."""
    if min(len(pd.unique(x)), len(pd.unique(y))) <= FEW_VALUES:
        return False
    return any((np.diff(y[np.lexsort((y, sign * x))]) >= 0).all() for sign in (1, -1))
