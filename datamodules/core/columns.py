"""The description of a table's feature columns.

A saved model stores it, in order to read new rows exactly as the study read its own.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from datamodules.core.digests import NOT_IN_DIGEST

Numbers = NDArray[np.float64]
Span = tuple[float, float]
"""The lowest and the highest value of a range."""

MOST_ONE_HOT_LEVELS = 100
"""A category gets one input for each of its commonest levels, up to this many."""


@dataclass(frozen=True)
class Column:
    """One feature of a table: its kind, and how its cells are read.

    Example:
        >>> Column("area").inputs
        1
        >>> Column("colour", "category", levels=("red", "green", "blue")).inputs
        3
    """

    name: str
    kind: Literal["number", "date", "category", "text"] = "number"
    levels: tuple[str, ...] = ()
    """A category's labels. The table holds their indices, and -1 for any other label."""
    gaps: bool = False
    """Whether a number or a date has missing values, and so a second input that marks them."""
    # The other fields say how cells are read. No digest needs them, since it covers the values.
    form: str = field(default="", compare=False, metadata=NOT_IN_DIGEST)
    """The decimal mark or the order of day and month in the study's file, or `time` for times of
    day and durations. It decides how ambiguous cells in new files are read."""
    unit: str = field(default="", compare=False, metadata=NOT_IN_DIGEST)
    """The unit that is written beside its numbers, such as `kg`."""
    sign: str = field(default="", compare=False, metadata=NOT_IN_DIGEST)
    """The currency sign that is written beside its numbers, such as `$`."""
    missing: tuple[str, ...] = field(default=(), compare=False, metadata=NOT_IN_DIGEST)
    """The further markers of a missing value that the user has named."""
    code_page: str = field(default="", compare=False, metadata=NOT_IN_DIGEST)
    """The encoding of the study's file, which is tried for new files that are not Unicode."""
    span: Span | None = field(default=None, compare=False, metadata=NOT_IN_DIGEST)
    """The range of the values in the study's file, without any sentinel values."""
    valid_range: Span | None = field(default=None, compare=False, metadata=NOT_IN_DIGEST)
    """The range outside which values count as missing. Only models saved in format 2 have one."""
    log_unit: float = field(default=0.0, compare=False, metadata=NOT_IN_DIGEST)
    """The scale of a log transform, or 0 for none. With one, the table holds
    `asinh((value - log_centre) / log_unit)`."""
    log_centre: float = field(default=0.0, compare=False, metadata=NOT_IN_DIGEST)
    sentinels: tuple[float, ...] = field(default=(), compare=False, metadata=NOT_IN_DIGEST)
    """The values, such as -999, that count as missing."""
    any_spelling: bool = field(default=False, compare=False, metadata=NOT_IN_DIGEST)
    """Whether a label matches a level whatever its letter case and spaces."""

    def is_missing(self, values: Numbers) -> NDArray[np.bool_]:
        """Return which of this column's values stand for an empty cell."""
        if "" in self.levels:
            return np.equal(values, self.levels.index(""))
        return np.isnan(values)

    def is_invalid(self, values: Numbers) -> NDArray[np.bool_]:
        """Return which values, as they were read from cells, lie outside the `valid_range`."""
        low, high = self.valid_range or (-np.inf, np.inf)
        return (values < low) | (values > high)

    @property
    def inputs(self) -> int:
        """The number of network inputs that the column is encoded as."""
        if self.kind == "category":
            return min(len(self.levels), MOST_ONE_HOT_LEVELS)
        return 2 if self.gaps else 1
