"""Reads the table in an .xlsx workbook: finds its sheet, and fills its merged cells."""

import re
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import openpyxl
import pandas as pd
from openpyxl.worksheet.cell_range import CellRange

from datamodules.core.errors import InputError, unknown
from datamodules.core.limits import check_limit
from datamodules.tables.header import (
    OPENING_ROWS,
    Row,
    collect_cells,
    count_non_blank,
    count_wanted_names,
    folded,
    header_place,
    non_blank,
)

_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_BYTES_PER_READ = 1 << 20


def read_workbook(
    path: Path, names: set[str], chosen: str | None, least_rows: int
) -> tuple[pd.DataFrame, str]:
    """Return the table's cells, and a note on which sheet they are from if there are several.

    Args:
        path: The workbook.
        names: Folded names that the header should hold.
        chosen: The sheet to read, or None for the one whose header holds the most of `names`.
        least_rows: Sheets with at least this many rows are preferred.
    """

    def rows(title: str) -> Iterator[Row]:
        book[title].reset_dimensions()  # Some programs record a wrong size.
        for number, values in enumerate(book[title].iter_rows(values_only=True), 1):
            # Python writes floats exactly, and dates in ISO form.
            yield number, ["" if value is None else str(value) for value in values]

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            titles = [sheet.title for sheet in book.worksheets]
            if chosen is None:
                openings = {t: list(islice(non_blank(rows(t)), OPENING_ROWS)) for t in titles}
                chosen = _sheet_with_table(openings, names, least_rows, path)
            elif chosen not in titles:
                raise unknown(f"sheet of {path}", chosen, titles)
            cells = _table(rows(chosen), _merged_ranges(path, chosen), names, str(path))
            note = f"Read from the sheet '{chosen}' (sheet= changes that)."
            return cells, note if len(titles) > 1 else ""
    except InputError:
        raise
    except Exception as error:  # A damaged workbook fails in the zip, the XML or the styles.
        raise InputError(f"Cannot read {path} as an .xlsx workbook: {error}") from None


def _sheet_with_table(
    openings: dict[str, list[Row]], names: set[str], least_rows: int, path: Path
) -> str:
    """Return the title of the table's sheet, and not of a codebook or a summary with its names."""
    usable = {title: rows for title, rows in openings.items() if len(rows) > 1} or openings
    counts = {title: count_wanted_names(rows, names) for title, rows in usable.items()}
    titles = [title for title in usable if counts[title] == max(counts.values())]
    if len(titles) == 1:
        return titles[0]
    headers = {t: usable[t][header_place(usable[t], names, str(path))][1] for t in titles}
    tables = [
        title
        for title in titles
        if not any(
            _is_codebook(usable[title], headers[other]) for other in titles if other != title
        )
    ]
    titles = tables or titles
    titles = [title for title in titles if len(usable[title]) > least_rows] or titles
    if len(titles) > 1 and counts[titles[0]]:
        raise InputError(f"{path} has the table on each of {titles}. Choose with sheet=NAME.")
    return titles[0]


def _is_codebook(rows: list[Row], header: list[str]) -> bool:
    """Return whether one column of these rows lists most of the header's names."""
    names = set(map(folded, header)) - {""}
    columns = zip_longest(*(cells for _, cells in rows), fillvalue="")
    listed = max(len(names.intersection(map(folded, column))) for column in columns)
    return listed > max(1, min(len(names), len(rows)) / 2)


def _merged_ranges(path: Path, title: str) -> list[CellRange]:
    """Return a sheet's ranges of merged cells, by scanning its XML.

    openpyxl gives them only with the whole workbook in memory, which can take gigabytes.
    """
    with zipfile.ZipFile(path) as archive:
        book = _related_part(archive, "", "Type", "officeDocument")
        sheets = ElementTree.fromstring(archive.read(book)).iterfind(".//{*}sheet")
        sheet = next(sheet for sheet in sheets if sheet.get("name") == title)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        found, tail = set(), b""
        with archive.open(_related_part(archive, book, "Id", link)) as part:
            while block := part.read(_BYTES_PER_READ):
                found.update(_MERGED.findall(tail + block))
                tail = block[-100:]  # A match may span two blocks.
    ranges = [CellRange(reference.decode()) for reference in sorted(found)]
    check_limit("cells", sum(area.size["rows"] * area.size["columns"] for area in ranges), path)
    return ranges


def _related_part(archive: zipfile.ZipFile, part: str, attribute: str, value: str) -> str:
    """Return the archive's name for what `part` links to, by the link's `Id` or `Type`."""
    folder, name = PurePosixPath(part).parent, PurePosixPath(part).name
    links = ElementTree.fromstring(archive.read(str(folder / "_rels" / f"{name}.rels")))
    link = next(link for link in links if link.attrib[attribute].split("/")[-1] == value)
    return str(folder / link.attrib["Target"]).lstrip("/")


def _table(
    rows: Iterable[Row], merged: list[CellRange], names: set[str], origin: str
) -> pd.DataFrame:
    """Return the cells below the header, with the values of merged cells filled in."""
    by_row: defaultdict[int, list[CellRange]] = defaultdict(list)
    for area in merged:
        for number in range(area.min_row, area.max_row + 1):
            by_row[number].append(area)
    rest = _filled_down(rows, by_row)
    opening = list(islice(rest, OPENING_ROWS))
    first, last = _header_rows(opening, header_place(opening, names, origin), by_row)
    width = max(len(cells) for _, cells in opening[first:])
    titles = _titles(opening[first : last + 1], by_row, width)
    body = _filled_across(chain(opening[last + 1 :], rest), by_row, titles)
    return collect_cells((opening[last][0], titles), body, origin)


def _filled_down(rows: Iterable[Row], by_row: dict[int, list[CellRange]]) -> Iterator[Row]:
    """Yield the rows that are not blank, with a merged cell's value in each of its rows."""
    values: dict[tuple[int, int], str] = {}
    for number, cells in rows:
        is_blank = not any(map(str.strip, cells))
        for area in by_row.get(number, ()):
            cells.extend([""] * (area.max_col - len(cells)))
            place = area.min_col - 1
            cells[place] = values.setdefault((area.min_row, place), cells[place])
        if not is_blank:
            yield number, cells


def _filled_across(
    rows: Iterable[Row], by_row: dict[int, list[CellRange]], titles: list[str]
) -> Iterator[Row]:
    """Yield the rows with a merged cell's value in each named column, unless it is a heading."""
    for number, cells in rows:
        if number in by_row and count_non_blank(cells) > 1:
            for area in by_row[number]:
                for place in range(area.min_col, min(area.max_col, len(titles))):
                    if titles[place]:
                        cells[place] = cells[area.min_col - 1]
        yield number, cells


def _header_rows(
    opening: list[Row], place: int, by_row: dict[int, list[CellRange]]
) -> tuple[int, int]:
    """Return the first and last index of a header, which may have group names above it."""

    def continues(index: int) -> bool:
        """Return whether the next row belongs to the same header as this one."""
        (number, upper), (next_number, lower) = opening[index], opening[index + 1]
        areas = by_row.get(number, [])
        if any(area.max_row >= next_number for area in areas):
            return True
        is_title = count_non_blank(upper) == 1 and upper[0].strip() != ""
        if next_number != number + 1 or is_title:
            return False
        return any(count_non_blank(lower[area.min_col - 1 : area.max_col]) > 1 for area in areas)

    first = last = place
    while first > 0 and continues(first - 1):
        first -= 1
    while last + 2 < len(opening) and continues(last):
        last += 1
    return first, last


def _titles(levels: list[Row], by_row: dict[int, list[CellRange]], width: int) -> list[str]:
    """Return each column's name, after the names of its groups if other columns share it."""
    paths: list[list[str]] = [[] for _ in range(width)]
    for number, cells in levels:
        names = [cell.strip() for cell in cells]
        for area in by_row.get(number, ()):
            if area.max_row < levels[-1][0]:  # A group, since further names stand below it.
                for place in range(area.min_col, area.max_col):
                    names[place] = names[area.min_col - 1]
        for path, name in zip(paths, names, strict=False):
            if name and name not in path:
                path.append(name)
    counts = Counter(path[-1] for path in paths if path)
    return [" ".join(path if path and counts[path[-1]] > 1 else path[-1:]) for path in paths]
