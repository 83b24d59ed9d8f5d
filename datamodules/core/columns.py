"""What a table's feature columns are, so that a kept model can read new rows as it read the old."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "date", "category", "text"] = "number"
    levels: tuple[str, ...] = ()
    """A category's labels. The table holds their indices, and -1 for any other."""
    gaps: bool = False
    """Whether a number has gaps, and so an input that marks them."""
    form: str = field(default="", compare=False, repr=False)
    """The decimal mark or order of dates in the study's file, for new files that show none."""

    @property
    def inputs(self) -> int:
        return min(len(self.levels), MOST_SLOTS) if self.kind == "category" else 1 + self.gaps


MOST_SLOTS = 100
"""A category gets an input for each of its commonest levels, up to this many."""
