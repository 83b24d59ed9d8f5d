"""Finds the table in a file, and gives its cells by column, not yet interpreted."""

import csv
import io
import lzma
import re
import unicodedata
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from statistics import mode

import pandas as pd
from pandas.io.common import get_handle

from datamodules.core.errors import InputError, unknown
from datamodules.core.limits import LIMITS, check_limit
from datamodules.core.text_files import UNICODE, WINDOWS, decode

Row = tuple[int, list[str]]
"""A row's number as a spreadsheet shows it, and its cells."""

_DELIMITERS = "\t;|,"
_OPENING_ROWS, _CELLS_PER_CHUNK = 200, 500_000
_reader = partial(csv.reader, skipinitialspace=True)


@dataclass(frozen=True)
class Sheet:
    origin: str
    cells: pd.DataFrame
    """Indexed by row number. A column is text, unless the file gave it a type."""
    delimiter: str = ""
    encoding: str = ""
    unreadable: dict[str, str] = field(default_factory=dict)
    """For each column that can be no input, the reason."""

    @property
    def code_page(self) -> str:
        """Its encoding, if a later file like it would have to be told."""
        return "" if self.encoding in (*UNICODE, WINDOWS) else self.encoding

    @property
    def encoding_note(self) -> str:
        """Nearly any bytes can be read as Windows-1252, so only the user can tell."""
        note = "Read as Windows-1252. If it looks garbled, name another, such as encoding=cp1251."
        return note * (self.encoding == WINDOWS)

    def find(self, name: str) -> str:
        """The column that this name means, whatever its spaces and letter case."""
        if name in self.cells:
            return name
        matches = self._by_folded_name.get(folded(name), [])
        if len(matches) > 1:
            raise InputError(f"In {self.origin}, '{name}' could be any of {matches}.")
        if not matches:
            fault = unknown("column", name, self.cells.columns)
            raise InputError(f"{self.origin}: {fault} {self.encoding_note}".strip())
        return matches[0]

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for column in self.cells.columns:
            found.setdefault(folded(column), []).append(column)
        return found


def folded(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


def read_sheet(
    path: Path,
    wanted: Sequence[str],
    sheet: str | None = None,
    encoding: str | None = None,
    code_page: str = "",
) -> Sheet:
    """`wanted` names columns that the header should hold, which tells it from a title."""
    names = set(map(folded, wanted))
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise InputError(f"Cannot read the table {path}: {error.strerror}.") from None
    if magic == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path} is an .xls or a locked workbook. Save it as .xlsx or CSV.")
    if magic == b"PAR1":
        return _parquet(path)
    if magic == b"PK\x03\x04" and path.suffix.lower() != ".zip":
        return _workbook(path, names, sheet)
    return _delimited(path, names, encoding, code_page or WINDOWS)


def from_frame(frame: pd.DataFrame, origin: str) -> Sheet:
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    names = _column_names([str(name) for name in frame.columns], origin)
    return Sheet(origin, frame.set_axis(names, axis=1).set_axis(range(1, len(frame) + 1)))


def _parquet(path: Path) -> Sheet:
    import pyarrow
    from pyarrow import parquet

    try:
        metadata = parquet.read_metadata(path)
        _check_size(metadata.num_rows, metadata.num_columns, path)
        return from_frame(pd.read_parquet(path), str(path))
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None


def _workbook(path: Path, names: set[str], chosen: str | None) -> Sheet:
    import openpyxl

    def rows(title: str) -> Iterator[Row]:
        book[title].reset_dimensions()  # Some programs record a wrong size.
        values = book[title].iter_rows(values_only=True)
        # Python writes floats exactly, and dates in ISO form.
        texts = (["" if value is None else str(value) for value in row] for row in values)
        return _filled(enumerate(texts, 1))

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            titles = [sheet.title for sheet in book.worksheets]
            if chosen is not None and chosen not in titles:
                raise unknown(f"sheet of {path}", chosen, titles)
            hits = {title: _hits(islice(rows(title), _OPENING_ROWS), names) for title in titles}
            best = [chosen] if chosen else [t for t in titles if hits[t] == max(hits.values())]
            if len(best) > 1 and hits[best[0]]:
                raise InputError(f"{path} has the table on each of {best}. Choose with sheet=NAME.")
            return _assemble(rows(best[0]), names, str(path))
    except InputError:
        raise
    except Exception as error:  # A damaged workbook fails in the zip, the XML or the styles.
        raise InputError(f"Cannot read {path} as an .xlsx workbook: {error}") from None


def _content(path: Path) -> bytes:
    what = "bytes in a table"
    try:
        with get_handle(path, "rb", compression="infer", is_text=False) as opened:
            file = opened.handle
            file.seek(LIMITS[what])
            check_limit(what, LIMITS[what] + len(file.read(1)), path)
            file.seek(0)
            content: bytes = file.read()
    except InputError:
        raise
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read the table {path}: {error}") from None
    # Roughly and early, since parsing up to a limit takes minutes.
    lines = content.count(b"\n") - _OPENING_ROWS
    check_limit("rows", lines, path)
    marks = (content.count(mark.encode()) for mark in _DELIMITERS)
    check_limit("cells", lines + next((count for count in marks if count >= lines), 0), path)
    return content


def _delimited(path: Path, names: set[str], encoding: str | None, code_page: str) -> Sheet:
    def fit(delimiter: str) -> tuple[int, float]:
        rows = list(_filled(enumerate(_reader(opening, delimiter=delimiter))))
        widths = [len(cells) for _, cells in rows] or [0]
        usual = mode(widths)
        return _hits(rows, names), (usual > 1) * widths.count(usual) / len(widths)

    text, encoding = decode(_content(path), path, encoding, code_page)
    with io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="") as file:
        del text  # And no StringIO, which takes four bytes a letter.
        opening = list(islice(file, _OPENING_ROWS))
        if any("\0" in line for line in opening):
            raise InputError(f"{path} is not a CSV, TSV, xlsx or Parquet file.")
        reader = csv.reader([])
        try:
            delimiter = max(_DELIMITERS, key=fit)
            reader = _reader(chain(opening, file), delimiter=delimiter, strict=True)
            sheet = _assemble(_filled(enumerate(reader, 1)), names, str(path), delimiter)
            return replace(sheet, encoding=encoding)
        except csv.Error as error:
            raise InputError(
                f"Cannot read {path} up to line {reader.line_num}: {error}. Is a quote left open?"
            ) from None


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(str.strip, row[1])))


def _hits(rows: Iterable[Row], names: set[str]) -> int:
    """How many of the wanted names the best of these rows holds."""
    return max((len(names.intersection(map(folded, cells))) for _, cells in rows), default=0)


def _used(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _assemble(rows: Iterator[Row], names: set[str], origin: str, delimiter: str = "") -> Sheet:
    opening = list(islice(rows, _OPENING_ROWS))
    if len(opening) < 2:
        raise InputError(f"{origin} has no rows below a header.")
    # A title is narrower than the table, even if it holds a column's name.
    usual = mode(_used(cells) for _, cells in opening)
    wide = [place for place, row in enumerate(opening) if _used(row[1]) >= min(usual, 2)]
    place = max(wide, key=lambda i: (_hits([opening[i]], names), _used(opening[i][1]) >= usual - 1))
    header, width = opening[place][1], max(len(cells) for _, cells in opening[place:])
    if delimiter:  # A longer row has a stray delimiter, which would shift its cells.
        width = len(header)
    header = header + [""] * (width - len(header))
    # A workbook leaves out empty cells at a row's end. In a text file, that is a row cut short.
    shortest = max(i + 1 for i, name in enumerate(header) if name.strip()) if delimiter else 0

    def checked(number: int, cells: list[str]) -> list[str]:
        if len(cells) < shortest or _used(cells[width:]):
            raise InputError(
                f"Row {number} of {origin} has {len(cells)} cells, but the header has {width}: "
                f"{delimiter.join(cells)[:80]}"
            )
        return cells[:width] + [""] * (width - len(cells))

    body, chunks, count = chain(opening[place + 1 :], rows), [], 0
    while chunk := list(islice(body, max(1, _CELLS_PER_CHUNK // width))):
        _check_size(count := count + len(chunk), width, origin)
        cells = [row if len(row) == width else checked(number, row) for number, row in chunk]
        chunks.append(pd.DataFrame(cells, index=[number for number, _ in chunk], dtype="str"))
    if not chunks:
        raise InputError(f"{origin} has no rows below its header in row {opening[place][0]}.")
    table = pd.concat(chunks)
    used = [i for i in range(width) if header[i].strip() or (table[i].str.strip() != "").any()]
    table = table[used].set_axis(_column_names([header[i] for i in used], origin), axis=1)
    return Sheet(origin, table, delimiter)


def _column_names(header: Sequence[str], origin: str) -> list[str]:
    names = [" ".join(unicodedata.normalize("NFC", name).split()) for name in header]
    names = [name or f"Unnamed: {place}" for place, name in enumerate(names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{origin} has several columns called '{repeated[0]}'. Its header should give each "
            "column a name of its own."
        )
    return names


def _check_size(rows: int, columns: int, origin: object) -> None:
    for what, count in (("rows", rows), ("columns", columns), ("cells", rows * columns)):
        check_limit(what, count, origin)
