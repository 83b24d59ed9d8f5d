"""Finds the rows of a sheet that sum others up."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_string_dtype

from datamodules.core.columns import Numbers
from datamodules.core.errors import InputError
from datamodules.tables.cells import Cells

_SUMS = (
    "(sub-?|sous-|grand )?total(s|e)?|(zwischen)?summe|sum|gesamt|ergebnis|итого?|всего|[合小]計"
)
_MEANS = "average|avg|mean|mittelwert|moyenne"
_WORDS = f"({_SUMS}|{_MEANS})"
_LABEL = rf"(?i)(.*[\s(:_-])?{_WORDS}([\s):_-].*)?"
_LAST_ROWS, _AGREEING, _ROUNDING = 4, 0.75, 2e-3
_MOST_DOUBTS = 10

Rows = NDArray[np.bool_]


def total_rows(cells: Cells) -> list[int]:
    """A label such as "A Total" counts where the numbers add up, as "Total Recall" does not.

    In the last rows, a bare label that no other row has is enough.
    """
    table = cells.sheet.cells
    totals = np.zeros(len(table), bool)
    for _, column in table.items():
        if not is_string_dtype(column):
            continue
        text = column.astype("str").str.strip()
        if not (labelled := text.str.fullmatch(_LABEL).to_numpy()).any():
            continue
        bare = text.str.fullmatch(f"(?i){_WORDS}:?") & ~text.duplicated(keep=False)
        totals[-_LAST_ROWS:] |= bare.to_numpy()[-_LAST_ROWS:]
        if labelled.mean() < 0.5:
            labels = pd.factorize(text.where(labelled))[0]
            are_means = text.str.contains(f"(?i){_MEANS}").to_numpy()
            found = (_sums_among(values, labels, are_means) for values in _numbers(cells))
            totals |= next((rows for rows in found if rows.any()), False)
    return list(table.index[totals])


def _numbers(cells: Cells) -> Iterator[Numbers]:
    for name in cells.sheet.cells.columns:
        if cells.share_of_numbers(name) > 0.5:
            with suppress(InputError):
                yield cells.numbers(name)


def _sums_among(values: Numbers, labels: NDArray[Any], are_means: Rows) -> Rows:
    """The labelled rows, if they add up. A label without which more of them do is a real row's."""
    labelled = labels >= 0
    found, enough = _add_up(values, labelled, are_means)
    for label, _ in Counter(labels[labelled][~found]).most_common(_MOST_DOUBTS):
        others = labelled & (labels != label)
        if (without := _add_up(values, others, are_means))[0].sum() > found.sum():
            labelled, (found, enough) = others, without
    return labelled & enough


def _add_up(values: Numbers, labelled: Rows, are_means: Rows) -> tuple[Rows, bool]:
    """Which labelled rows hold the sum, or mean, of the rows above, below or all around.

    And whether most of them do.
    """
    counted, are_means = ~labelled & ~np.isnan(values), are_means[labelled]
    if not counted.any() or np.ptp(values[counted]) == 0:
        return np.zeros(labelled.sum(), bool), False
    blocks, size = np.cumsum(labelled)[counted], int(labelled.sum()) + 1
    sums, counts = np.bincount(blocks, values[counted], size), np.bincount(blocks, minlength=size)
    given, spread = values[labelled], values[counted].std()

    def agrees(total: NDArray[Any], count: NDArray[Any]) -> Rows:
        expected = total / np.where(are_means, np.maximum(count, 1), 1)
        # Any year is near the mean of some years, so a mean is judged by the spread too.
        leeway = np.minimum(_ROUNDING * np.abs(expected), np.where(are_means, spread / 100, np.inf))
        return np.asarray((np.abs(given - expected) <= leeway) & (given != 0))

    def judge(side: slice) -> tuple[Rows, bool]:
        found = whole | agrees(sums[side], counts[side])
        judged = found | (counts[side] > 0)  # Not a total that follows another at once.
        is_telling = (found & (whole | (counts[side] > 1))).any()
        return found, bool(is_telling and found[judged].mean() >= _AGREEING)

    whole = agrees(sums.sum(), counts.sum())
    sides = map(judge, (slice(None, -1), slice(1, None)))
    return max(sides, key=lambda side: (side[1], side[0].sum()))
