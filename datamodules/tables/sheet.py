"""Reads a table from a file or a DataFrame into a `Sheet`, without interpreting its cells."""

import csv
import io
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from pandas.io.common import get_handle

from datamodules.core.errors import InputError, unknown
from datamodules.core.limits import LIMITS, check_limit
from datamodules.core.text_files import UNICODE, WINDOWS, decode
from datamodules.tables.header import (
    OPENING_ROWS,
    check_size,
    collect_cells,
    column_names,
    count_wanted_names,
    folded,
    header_place,
    non_blank,
)

_DELIMITERS = "\t;|,"
_JSON_RECORD, _JSON_LIST = re.compile(r'\s*\{\s*"'), re.compile(r'\s*\[\s*\{\s*"')
_XLS_MAGIC, _PARQUET_MAGIC, _ZIP_MAGIC = b"\xd0\xcf\x11\xe0", b"PAR1", b"PK\x03\x04"
_reader = partial(csv.reader, skipinitialspace=True)


@dataclass(frozen=True)
class Sheet:
    """A table's cells as its file holds them."""

    origin: str
    """The name that messages give the table, such as its path."""
    cells: pd.DataFrame
    """The cells, indexed by row number. A column is text, unless the file gave it a type."""
    delimiter: str = ""
    encoding: str = ""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The columns that cannot be inputs, each with the reason."""
    notes: tuple[str, ...] = ()
    """Sentences for the user on where in the file the table was found."""

    @property
    def code_page(self) -> str:
        """Its encoding if that cannot be detected, so that a saved model must store it, or ""."""
        return "" if self.encoding in (*UNICODE, WINDOWS) else self.encoding

    @property
    def encoding_note(self) -> str:
        """A warning if it was read as Windows-1252, which nearly any bytes can be, or ""."""
        if self.encoding != WINDOWS:
            return ""
        return "Read as Windows-1252. If it looks garbled, name another, such as encoding=cp1251."

    def find(self, name: str) -> str:
        """Return the column that this name refers to, whatever its spaces and letter case."""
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


def read_sheet(
    path: Path,
    wanted: Sequence[str],
    sheet: str | None = None,
    encoding: str | None = None,
    code_page: str = "",
    least_rows: int = 0,
) -> Sheet:
    """Read a table in any supported format, which is recognised by the file's content.

    Args:
        path: A CSV, TSV or JSON file, which may be compressed, or an xlsx or Parquet file.
        wanted: Names that the header should hold, which tell it from a title above it.
        sheet: The worksheet to read, or None to find it.
        encoding: The encoding of a text file, or None to detect it.
        code_page: The encoding to try if the text is not Unicode, in place of Windows-1252.
        least_rows: Worksheets with at least this many rows are preferred.
    """
    names = set(map(folded, wanted))
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise InputError(f"Cannot read the table {path}: {error.strerror}.") from None
    if magic == _XLS_MAGIC:
        raise InputError(f"{path} is an .xls or a locked workbook. Save it as .xlsx or CSV.")
    if magic == _PARQUET_MAGIC:
        return _parquet(path)
    if magic == _ZIP_MAGIC and path.suffix.lower() != ".zip":
        from datamodules.tables.workbook import read_workbook  # openpyxl is slow to import.

        cells, note = read_workbook(path, names, sheet, least_rows)
        return Sheet(str(path), cells, notes=(note,) if note else ())
    text, encoding = decode(_content(path), path, encoding, code_page or WINDOWS)
    is_one_list = bool(_JSON_LIST.match(text))
    is_json = is_one_list or bool(_JSON_RECORD.match(text)) or path.suffix.lower() == ".jsonl"
    # Not a StringIO, which takes four bytes a letter.
    with io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="") as lines:
        del text
        found = _json(lines, path, is_one_list) if is_json else _delimited(lines, path, names)
    return replace(found, encoding=encoding)


def with_plain_labels(frame: pd.DataFrame, origin: str) -> pd.DataFrame:
    """Return the frame with its columns named by text, and its rows numbered from 1.

    The index becomes a column, as it would in a CSV file, since its dates or subjects decide how
    the rows may be split. An index of numbers without a name only counts rows, and is left out.
    So is one that has the name of a column.
    """
    if repeated := [name for name in frame.index.names if name is not None and name in frame]:
        frame = frame.reset_index(repeated, drop=True)
    index = frame.index
    levels = (index.get_level_values(level) for level in range(index.nlevels))
    if any(level.name is not None or not is_numeric_dtype(level) for level in levels):
        frame = frame.reset_index(allow_duplicates=True)
    names = column_names([str(name) for name in frame.columns], origin)
    return frame.set_axis(names, axis=1).set_axis(range(1, len(frame) + 1))


def from_frame(frame: pd.DataFrame, origin: str) -> Sheet:
    """Return a DataFrame as a sheet. The field `b` of a column `a` of records becomes `a.b`."""
    frame = with_plain_labels(frame, origin)
    columns: list[tuple[str, pd.Series[Any]]] = []
    unreadable: dict[str, str] = {}

    def add(name: str, values: "pd.Series[Any]") -> None:
        is_typed = values.dtype != object and not isinstance(values.dtype, pd.ArrowDtype)
        types = set() if is_typed else set(map(type, values.dropna().tolist()))
        if bytes in types:
            try:  # Older programs store text as binary data.
                values = values.map(lambda cell: cell.decode() if type(cell) is bytes else cell)
            except UnicodeDecodeError:
                unreadable[name] = "it holds binary data"
                values = values.map(repr)
        columns.append((name, values))
        if types == {dict}:
            unreadable[name] = "it holds records, whose fields are read as columns NAME.FIELD"
            records = [cell if isinstance(cell, dict) else {} for cell in values.tolist()]
            for key, field_values in pd.DataFrame(records, index=values.index).items():
                add(f"{name}.{key}", field_values)
        elif types & {list, tuple, np.ndarray} and _lists_differ(values):
            unreadable[name] = "it holds lists (give each element a column of its own)"

    for name in frame.columns:
        add(name, frame[name])
    check_size(len(frame), len(columns), origin)
    column_names([name for name, _ in columns], origin)
    return Sheet(origin, pd.DataFrame(dict(columns), frame.index), unreadable=unreadable)


def _lists_differ(values: "pd.Series[Any]") -> bool:
    """Return whether most lists differ. A few that repeat, such as sets of tags, are a category."""
    sample = values.dropna()[:OPENING_ROWS]
    return sample.map(str).nunique() > len(sample) / 2


def _parquet(path: Path) -> Sheet:
    import pyarrow
    from pyarrow import parquet

    try:
        metadata = parquet.read_metadata(path)
        check_size(metadata.num_rows, metadata.num_columns, path)
        return from_frame(pd.read_parquet(path), str(path))
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None


def _content(path: Path) -> bytes:
    """Return the file's bytes, decompressed, and refuse a file that is over the size limits."""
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
    # Rows and cells are estimated now, since parsing up to a limit takes minutes.
    lines = content.count(b"\n") - OPENING_ROWS
    check_limit("rows", lines, path)
    marks = (content.count(mark.encode()) for mark in _DELIMITERS)
    check_limit("cells", lines + next((count for count in marks if count >= lines), 0), path)
    return content


def _json(lines: io.TextIOWrapper, path: Path, is_one_list: bool) -> Sheet:
    """Read JSON Lines, whose rows are numbered by their lines, or one JSON list of records."""
    records: dict[int, Any] = {}
    number = 1
    try:
        if is_one_list:
            records = dict(enumerate(json.load(lines), 1))
        else:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    records[number] = json.loads(line.strip())
    except json.JSONDecodeError as error:
        raise InputError(
            f"Line {number + error.lineno - 1} of {path} is not JSON: {error.msg}. A table in "
            "JSON has one record on each line, or is one list of records."
        ) from None
    if not any(records.values()):
        raise InputError(f"{path} has no rows.")
    for number, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"Row {number} of {path} is not a record of names and values.")
    sheet = from_frame(pd.DataFrame(list(records.values())), str(path))
    return replace(sheet, cells=sheet.cells.set_axis(list(records)))


def _delimited(lines: io.TextIOWrapper, path: Path, names: set[str]) -> Sheet:
    """Read a file such as CSV or TSV, with the delimiter that suits its first lines best."""

    def suitability(delimiter: str) -> tuple[int, float]:
        """Return how many wanted names it reveals, and the share of rows with the usual width."""
        rows = list(non_blank(enumerate(_reader(first_lines, delimiter=delimiter))))
        widths = [len(cells) for _, cells in rows] or [0]
        usual = mode(widths)
        evenness = widths.count(usual) / len(widths) if usual > 1 else 0.0
        return count_wanted_names(rows, names), evenness

    first_lines = list(islice(lines, OPENING_ROWS))
    if any("\0" in line for line in first_lines):
        raise InputError(f"{path} is not a CSV, TSV, JSON Lines, xlsx or Parquet file.")
    reader = csv.reader([])
    try:
        delimiter = max(_DELIMITERS, key=suitability)
        reader = _reader(chain(first_lines, lines), delimiter=delimiter, strict=True)
        rows = non_blank(enumerate(reader, 1))
        opening = list(islice(rows, OPENING_ROWS))
        place = header_place(opening, names, str(path))
        body = chain(opening[place + 1 :], rows)
        return Sheet(
            str(path), collect_cells(opening[place], body, str(path), delimiter), delimiter
        )
    except csv.Error as error:
        raise InputError(
            f"Cannot read {path} up to line {reader.line_num}: {error}. Is a quote left open?"
        ) from None
