"""A finished table, and its Markdown, LaTeX and CSV forms."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from study.report.numbers import Estimate
from study.store.spreadsheets import inert

_LINES_PER_PART = 32
_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "↓": r"$\downarrow$",
        "↑": r"$\uparrow$",
        "†": r"$^\dagger$",
        "\N{EN DASH}": "--",
        "\N{MULTIPLICATION SIGN}": r"$\times$",
        "\n": " ",
    }
)


@dataclass(frozen=True)
class Cell:
    text: str
    value: Estimate | float | None = None
    """What the CSV gets in place of the rounded text."""
    bold: bool = False
    span: tuple[float, float] | None = None
    """An interval, whose ends get a CSV column each."""


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    header: list[str]
    rows: Sequence[Sequence[Cell | str]]
    labels: int
    """How many leading columns name the row. They are set left, and the others right."""
    note: str = ""

    def grouped_rows(self) -> Iterator[tuple[list[Cell], bool]]:
        """Each row, and whether it starts a group. A group's first label is written once."""
        previous = None
        for row in self._cells():
            if self.labels > 1 and row[0] == previous:
                yield [Cell(""), *row[1:]], False
            else:
                yield row, self.labels > 1
            previous = row[0]

    def markdown(self) -> str:
        rule = [":--" if column < self.labels else "--:" for column in range(len(self.header))]
        lines = [[as_markdown(name) for name in self.header], rule]
        for row, _ in self.grouped_rows():
            lines.append(
                [f"**{as_markdown(c.text)}**" if c.bold else as_markdown(c.text) for c in row]
            )
        table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        return table + (f"\n{as_markdown(self.note)}\n" if self.note else "")

    def latex(self) -> str:
        """For booktabs and graphicx, with the caption above it as a comment.

        A table wider than the line is scaled down, and one longer than a page comes in parts.
        """
        parts: list[list[str]] = []
        for row, starts_group in self.grouped_rows():
            may_break = starts_group or self.labels == 1
            if not parts or (may_break and len(parts[-1]) >= _LINES_PER_PART):
                parts.append([r"\midrule"])
            elif starts_group:
                parts[-1].append(r"\midrule")
            parts[-1].append(" & ".join(map(_latex, row)) + r" \\")
        columns = "l" * self.labels + "r" * (len(self.header) - self.labels)
        opening = [
            r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            " & ".join(name.translate(_LATEX) for name in self.header) + r" \\",
        ]
        closing = [r"\bottomrule", r"\end{tabular}}", ""]
        caption = "% " + f"{self.title}. {self.note}".translate(_LATEX)
        return caption + "\n" + "\n".join("\n".join([*opening, *part, *closing]) for part in parts)

    def csv(self) -> str:
        """Unrounded numbers, with each standard error in a column of its own."""
        columns: list[list[str | float]] = []
        for name, *cells in zip(self.header, *self._cells(), strict=True):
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
    # An underscore inside a word is plain text already.
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text).replace("\n", " ")


def _latex(cell: Cell) -> str:
    text = cell.text.translate(_LATEX)
    if cell.value is not None or cell.span:
        text = re.sub(r"(?<![\w-])-(?=\d)", "$-$", text)
    return rf"\textbf{{\boldmath {text}}}" if cell.bold else text


def _csv(cell: Cell) -> str | float:
    if cell.value is not None:
        return _number(cell.value.mean if isinstance(cell.value, Estimate) else cell.value)
    return inert(cell.text)


def _number(value: float) -> str | float:
    return "" if math.isnan(value) else value
