"""Finds the header among the rows of a text file or a worksheet, and collects the rows below it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import mode

import pandas as pd

from datamodules.core.errors import InputError
from datamodules.core.limits import check_limit

Row = tuple[int, list[str]]
"""A row's number as a spreadsheet shows it, and its cells."""

OPENING_ROWS = 200
"""The number of rows at the top of a file among which the header is looked for."""
_CELLS_PER_CHUNK = 500_000


def folded(name: str) -> str:
    """Return a column's name without letter case, and with underscores as single spaces."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


def non_blank(rows: Iterable[Row]) -> Iterator[Row]:
    """Return the rows that have any text."""
    return (row for row in rows if any(map(str.strip, row[1])))


def count_non_blank(cells: Iterable[str]) -> int:
    """Return how many of the cells have any text."""
    return sum(bool(cell.strip()) for cell in cells)


def count_wanted_names(rows: Iterable[Row], names: set[str]) -> int:
    """Return the largest number of the `names` that any one of these rows holds."""
    return max((len(names.intersection(map(folded, cells))) for _, cells in rows), default=0)


def header_place(opening: Sequence[Row], names: set[str], origin: str) -> int:
    """Return the index of the header among a file's first rows, below any title.

    It is the first row that holds the most of the wanted `names`, and is about as wide as the rest.
    """
    if len(opening) < 2:
        raise InputError(f"{origin} has no rows below a header.")
    widths = [count_non_blank(cells) for _, cells in opening]
    usual = mode(widths)
    # A title is narrower than the table, even if it holds a column's name.
    candidates = [place for place, width in enumerate(widths) if width >= min(usual, 2)]
    _, first_cells = opening[0]
    if not first_cells[0].strip():  # pandas writes one column with its index as `,NAME`.
        candidates.append(0)

    def suitability(place: int) -> tuple[int, bool]:
        return count_wanted_names([opening[place]], names), widths[place] >= usual - 1

    return max(candidates, key=suitability)


def collect_cells(
    header: Row, body: Iterable[Row], origin: str, delimiter: str = ""
) -> pd.DataFrame:
    """Return the cells as text, by column name and row number. A workbook has no `delimiter`."""
    header_number, titles = header
    width = len(titles)
    # A workbook leaves out empty cells at a row's end. In a text file, that is a row cut short.
    shortest = max(i + 1 for i, name in enumerate(titles) if name.strip()) if delimiter else 0

    def padded(number: int, cells: list[str]) -> list[str]:
        if len(cells) < shortest or count_non_blank(cells[width:]):
            raise InputError(
                f"Row {number} of {origin} has {len(cells)} cells, but the header has {width}: "
                f"{delimiter.join(cells)[:80]}"
            )
        return cells[:width] + [""] * (width - len(cells))

    chunks: list[pd.DataFrame] = []
    numbers: list[int] = []
    # One flat list, since a list for each row would keep Python's garbage collector busy.
    pending: list[str] = []
    for number, cells in body:
        numbers.append(number)
        pending += cells if len(cells) == width else padded(number, cells)
        if len(pending) >= _CELLS_PER_CHUNK:
            check_size(len(numbers), width, origin)
            chunks.append(_as_columns(pending, width))
            pending = []
    if not numbers:
        raise InputError(f"{origin} has no rows below its header in row {header_number}.")
    check_size(len(numbers), width, origin)
    table = pd.concat([*chunks, _as_columns(pending, width)]).set_axis(numbers)
    kept = [i for i in range(width) if titles[i].strip() or (table[i].str.strip() != "").any()]
    return table[kept].set_axis(column_names([titles[i] for i in kept], origin), axis=1)


def _as_columns(cells: list[str], width: int) -> pd.DataFrame:
    return pd.DataFrame({place: cells[place::width] for place in range(width)}, dtype="str")


def column_names(header: Sequence[str], origin: str) -> list[str]:
    """Return a name for each column, with plain spaces, and refuse two that are the same."""
    names = [" ".join(unicodedata.normalize("NFC", name).split()) for name in header]
    names = [name or f"Unnamed: {place}" for place, name in enumerate(names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{origin} has several columns called '{repeated[0]}'. Its header should give each "
            "column a name of its own."
        )
    return names


def check_size(rows: int, columns: int, origin: object) -> None:
    """Raise an InputError if a table has too many rows, columns or cells."""
    for what, count in (("rows", rows), ("columns", columns), ("cells", rows * columns)):
        check_limit(what, count, origin)
