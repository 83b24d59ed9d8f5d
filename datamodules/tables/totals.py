"""Finds the rows of a sheet that sum others up."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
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
        are_means = text[labelled].str.contains(f"(?i){_MEANS}").to_numpy()
        if labelled.mean() < 0.5 and any(_add_up(v, labelled, are_means) for v in _numbers(cells)):
            totals |= labelled
    return list(table.index[totals])


def _numbers(cells: Cells) -> Iterator[Numbers]:
    for name in cells.sheet.cells.columns:
        if cells.share_of_numbers(name) > 0.5:
            with suppress(InputError):
                yield cells.numbers(name)


def _add_up(values: Numbers, labelled: NDArray[np.bool_], are_means: NDArray[np.bool_]) -> bool:
    """Whether most labelled rows hold the sum, or mean, of the rows above, below or all around."""
    counted = ~labelled & ~np.isnan(values)
    if not counted.any() or np.ptp(values[counted]) == 0:
        return False
    blocks, size = np.cumsum(labelled)[counted], int(labelled.sum()) + 1
    sums, counts = np.bincount(blocks, values[counted], size), np.bincount(blocks, minlength=size)
    given, spread = values[labelled], values[counted].std()

    def agrees(total: NDArray[Any], count: NDArray[Any]) -> NDArray[np.bool_]:
        expected = total / np.where(are_means, np.maximum(count, 1), 1)
        # Any year is near the mean of some years, so a mean is judged by the spread too.
        leeway = np.minimum(_ROUNDING * np.abs(expected), np.where(are_means, spread / 100, np.inf))
        return np.asarray((np.abs(given - expected) <= leeway) & (given != 0))

    whole = agrees(sums.sum(), counts.sum())
    for side in slice(None, -1), slice(1, None):
        found = whole | agrees(sums[side], counts[side])
        judged = found | (counts[side] > 0)  # Not a total that follows another at once.
        if (found & (whole | (counts[side] > 1))).any() and found[judged].mean() >= _AGREEING:
            return True
    return False
