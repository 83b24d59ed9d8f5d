"""What a table's feature columns are, so that a kept model can read new rows as it read the old."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Span = tuple[float, float]


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "date", "category", "text"] = "number"
    levels: tuple[str, ...] = ()
    """A category's labels. The table holds their indices, and -1 for any other."""
    gaps: bool = False
    """Whether a number has gaps, and so an input that marks them."""
    # The rest says how cells are read. It is in no digest, since the values that it gives are.
    form: str = field(default="", compare=False, repr=False)
    """The decimal mark or order of dates in the study's file, for new files that show none."""
    unit: str = field(default="", compare=False, repr=False)
    sign: str = field(default="", compare=False, repr=False)
    """Of its currency."""
    missing: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """What the user has named as further gaps."""
    code_page: str = field(default="", compare=False, repr=False)
    """Of the study's file, for new files that are not Unicode."""
    span: Span | None = field(default=None, compare=False, repr=False)
    """Of the values in the study's file, less any sentinels."""
    strays: bool = field(default=False, compare=False, repr=False)
    """Whether all values far outside the span count as missing. Only older saved models say so."""
    log_unit: float = field(default=0.0, compare=False, repr=False)
    """Unless it is 0, the table holds asinh((value - log_centre) / log_unit)."""
    log_centre: float = field(default=0.0, compare=False, repr=False)
    sentinels: tuple[float, ...] = field(default=(), compare=False, repr=False)
    """The values, such as -999, that count as missing."""
    any_spelling: bool = field(default=False, compare=False, repr=False)
    """Whether a label matches a level whatever its letter case and spaces."""

    def is_missing(self, values: Numbers) -> NDArray[np.bool_]:
        """Return which of this column's values stand for an empty cell."""
        if "" in self.levels:
            return np.equal(values, self.levels.index(""))
        return np.isnan(values)

    @property
    def inputs(self) -> int:
        return min(len(self.levels), MOST_SLOTS) if self.kind == "category" else 1 + self.gaps


MOST_SLOTS = 100
"""A category gets an input for each of its commonest levels, up to this many."""
