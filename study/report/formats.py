"""A finished table, and its Markdown and CSV forms."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from study.report.numbers import Estimate
from study.store.spreadsheets import inert


@dataclass(frozen=True)
class Cell:
    """The text that a reader sees, and what the CSV file holds in its place."""

    text: str
    value: Estimate | float | None = None
    """The unrounded number."""
    bold: bool = False
    span: tuple[float, float] | None = None
    """An interval, whose ends get a CSV column each."""
    name: str | None = None
    """A method's config name, where the text is its readable label."""

    @property
    def is_number(self) -> bool:
        """Whether it holds a number or an interval, and not words."""
        return self.value is not None or self.span is not None

    @property
    def mean(self) -> float:
        """Its number without any error, or NaN if it has none."""
        if isinstance(self.value, Estimate):
            return self.value.mean
        return math.nan if self.value is None else self.value


class Group(NamedTuple):
    """Rows that stand under one heading, such as a dataset's."""

    heading: str
    rows: list[list[Cell]]


@dataclass(frozen=True)
class Table:
    """A table's content, from which each of its forms is written."""

    name: str
    """The stem of its files."""
    title: str
    header: list[str]
    rows: Sequence[Sequence[Cell | str]]
    labels: int
    """How many leading columns name the row. They are set left, and the others right."""
    note: str = ""
    grouped: bool = True
    """Whether all labels but the last become headings, on the page and in LaTeX."""
    csv_header: list[str] | None = None
    """The header with config names, where methods are columns."""
    not_in_latex: Collection[str] = ()
    """The headings of columns that a paper can do without, and has no room for."""

    @property
    def heading_columns(self) -> int:
        """How many leading columns `groups` turns into headings."""
        return self.labels - 1 if self.grouped else 0

    def groups(self) -> list[Group]:
        """Return the rows under their headings, which saves the width of those columns."""
        count = self.heading_columns
        by_heading = groupby(self._cells(), key=lambda row: [cell.text for cell in row[:count]])
        return [Group(": ".join(key), [row[count:] for row in rows]) for key, rows in by_heading]

    def grouped_rows(self) -> Iterator[tuple[list[Cell], bool]]:
        """Yield each row, and whether it starts a group. A group's first label is written once."""
        previous = None
        for row in self._cells():
            if self.labels > 1 and row[0] == previous:
                yield [Cell(""), *row[1:]], False
            else:
                yield row, self.labels > 1
            previous = row[0]

    def markdown(self) -> str:
        """Return the table and its note as GitHub's Markdown."""
        rule = [":--" if column < self.labels else "--:" for column in range(len(self.header))]
        lines = [[as_markdown(name) for name in self.header], rule]
        for row, _ in self.grouped_rows():
            lines.append(
                [f"**{as_markdown(c.text)}**" if c.bold else as_markdown(c.text) for c in row]
            )
        table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        return table + (f"\n{as_markdown(self.note)}\n" if self.note else "")

    def csv(self) -> str:
        """Return the unrounded numbers, with each standard error in a column of its own."""
        columns: list[list[str | float]] = []
        for name, *cells in zip(self.csv_header or self.header, *self._cells(), strict=True):
            title, values = str(_csv(Cell(name.rstrip(" ↓↑")))), [cell.value for cell in cells]
            if cells and all(cell.span for cell in cells):
                for end, side in enumerate(("low", "high")):
                    columns.append([f"{title} {side}", *(_number(c.span[end]) for c in cells)])
                continue
            columns.append([title, *map(_csv, cells)])
            if any(isinstance(value, Estimate) for value in values):
                errors = [_number(v.error) if isinstance(v, Estimate) else "" for v in values]
                columns.append([f"{title} SE", *errors])
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
        return text.getvalue()

    def _cells(self) -> list[list[Cell]]:
        return [
            [Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in self.rows
        ]


def as_markdown(text: str) -> str:
    """Escape text, so that Markdown shows it as it is."""
    # An underscore inside a word is plain text already.
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text).replace("\n", " ")


def file_name(name: str) -> str:
    """Return a name without the characters that a path or a LaTeX label cannot hold."""
    return re.sub(r"[^\w.-]+", "-", name)


def _csv(cell: Cell) -> str | float:
    if cell.value is not None:
        return _number(cell.mean)
    return inert(cell.name or cell.text)


def _number(value: float) -> str | float:
    return "" if math.isnan(value) else value
