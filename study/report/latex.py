"""Tables and figures as LaTeX floats for a two-column paper.

A table is set in 8 pt and never scaled. It takes one column if it fits, and otherwise both. One
that is wider still, or longer than a page, comes in parts that each repeat the row names.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from study.report.formats import Cell, Group, Table, file_name
from study.report.latex_text import FONT_POINTS, escaped, width, wrapped
from study.report.numbers import MISSING

# ACL's widths in points, which are narrower than ICML's, CVPR's, IEEE's and `article`'s.
_COLUMN, _PAGE = 219, 455
_PADDING, _WIDE_PADDING = 3, 6
_INDENT = 4  # The indent of a row name's further lines.
_WORDS, _NARROW_WORDS = 150, (110, 85, 65)  # The widths at which a cell of words breaks into lines.
_LEAST_HEADING = 36
_BOLD = 1.15  # How much wider bold text is.
_LINES_PER_PART = 38
_NESTING = (
    r"\begingroup % Needs booktabs. The next line lets you \input this inside a float of your own."
    "\n"
    r"\ifcsname @captype\endcsname\renewenvironment{ENVIRONMENT}[1][]"
    r"{\def\caption##1{}\def\label##1{}}{}\fi"
)


class _Layout(NamedTuple):
    """How a table's columns are fitted to the page."""

    widths: list[float]
    parts: list[list[int]]
    """The columns of each part, which all begin with those that name the row."""
    room: float
    """The width of one column of the paper, or of both."""


def table_source(table: Table) -> str:
    """Return the table's floats, each with a caption and a label, and its note under each."""
    header, groups = table.header[table.heading_columns :], table.groups()
    labels = table.labels - table.heading_columns
    shown = [column for column, title in enumerate(header) if title not in table.not_in_latex]
    layout = _layout(header, [row for group in groups for row in group.rows], shown, labels)
    environment = "table" if layout.room == _COLUMN else "table*"
    parts = [
        (page, columns)
        for page in _pages(groups, layout)
        for columns in _without_empty_columns(page, layout.parts, labels)
    ]
    lines = [
        _NESTING.replace("ENVIRONMENT", environment),
        rf"\extrafloats{{{len(parts)}}} % LaTeX can only keep so many floats waiting.",
    ]
    for number, (rows, columns) in enumerate(parts, 1):
        title, label = table.title, file_name(table.name)
        if len(parts) > 1:
            title += f" (part {number} of {len(parts)})"
        spare = (layout.room - _total(layout.widths, columns)) / (2 * len(columns))
        padding = min(_PADDING + max(0, int(spare)), _WIDE_PADDING)
        if number > 1:
            label += f"-{number}"
        lines += [
            rf"\begin{{{environment}}}[tp]",
            rf"\caption{{{_paragraph(title)}.}}\label{{tab:{label}}}",
            rf"\centering\fontsize{{{FONT_POINTS}}}{{10}}\selectfont"
            rf"\setlength{{\tabcolsep}}{{{padding}pt}}\smallskip",
            *_tabular(header, rows, columns, labels, layout),
            rf"\par\smallskip\parbox{{\linewidth}}{{\raggedright {_paragraph(table.note)}}}",
            rf"\end{{{environment}}}",
        ]
    return "\n".join([*lines, r"\endgroup", ""])


def figure_source(name: str, path: str, caption: str, wide: bool) -> str:
    """Return a float that includes the PDF file at this path."""
    environment = "figure*" if wide else "figure"
    lines = [
        rf"\begin{{{environment}}}[tp] % Needs graphicx.",
        r"\centering",
        rf"\includegraphics[width=\linewidth,height=0.65\textheight,keepaspectratio]{{{path}}}",
        rf"\caption{{{_paragraph(caption)}}}\label{{fig:{name}}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join([*lines, ""])


def _layout(
    header: Sequence[str], rows: Sequence[Sequence[Cell]], shown: list[int], labels: int
) -> _Layout:
    """Return the first layout that fits: one column, both, narrower words, or several parts."""
    usual = _widths(header, rows, _WORDS)
    if _total(usual, shown) <= _COLUMN:
        return _Layout(usual, [shown], _COLUMN)
    for words in (_WORDS, *_NARROW_WORDS):
        narrow = _widths(header, rows, words)
        if _total(narrow, shown) <= _PAGE:
            return _Layout(narrow, [shown], _PAGE)
    values = len(shown) - labels
    for count in range(2, values + 1):
        edges = [labels + values * part // count for part in range(count + 1)]
        parts = [shown[:labels] + shown[start:stop] for start, stop in pairwise(edges)]
        if all(_total(usual, part) <= _PAGE for part in parts):
            return _Layout(usual, parts, _PAGE)
    return _Layout(narrow, [[*shown[:labels], column] for column in shown[labels:]], _PAGE)


def _without_empty_columns(
    page: Sequence[Group], parts: list[list[int]], labels: int
) -> list[list[int]]:
    """Leave out what one page has no values for, such as the accuracy of regressions."""
    rows = [row for group in page for row in group.rows]
    filled = [
        [c for c in part if c < labels or any(row[c].text != MISSING for row in rows)]
        for part in parts
    ]
    return [part for part in filled if len(part) > labels] or parts[:1]


def _widths(header: Sequence[str], rows: Sequence[Sequence[Cell]], words: float) -> list[float]:
    """Return each column's width. A heading breaks into lines sooner than widen its column."""
    widths = []
    for column, title in enumerate(header):
        longest_word = max(map(width, title.split()), default=0)
        heading = max(min(width(title), _LEAST_HEADING), min(longest_word, words))
        widths.append(max(heading, *(_cell_width(row[column], words) for row in rows), 0))
    return widths


def _cell_width(cell: Cell, words: float) -> float:
    if not cell.is_number:
        return min(width(cell.text), words)
    mean, *error = cell.text.split(" ± ")
    # The two thin spaces around the sign are as wide as one space.
    return width(mean) * (_BOLD if cell.bold else 1) + sum(width(f"± {each}") for each in error)


def _total(widths: Sequence[float], columns: Sequence[int]) -> float:
    return sum(widths[column] for column in columns) + 2 * _PADDING * (len(columns) - 1) + _INDENT


def _pages(groups: Sequence[Group], layout: _Layout) -> list[list[Group]]:
    """Divide the rows among pages. A group is cut only if it is longer than a page by itself."""
    pages: list[list[Group]] = [[]]
    used = 0
    for group in groups:
        for piece, lines in _pieces(group, layout):
            if used and used + lines > _LINES_PER_PART:
                pages.append([])
                used = 0
            pages[-1].append(piece)
            used += lines
    return pages


def _pieces(group: Group, layout: _Layout) -> Iterator[tuple[Group, int]]:
    """Yield a group in pieces of at most a page, each with its number of lines."""
    heading = len(wrapped(group.heading, _COLUMN)) + 1 if group.heading else 0
    rows: list[list[Cell]] = []
    used = heading
    for row in group.rows:
        lines = max(len(_lines(*pair)) for pair in zip(row, layout.widths, strict=True))
        if rows and used + lines > _LINES_PER_PART:
            yield Group(group.heading, rows), used
            rows, used = [], heading
        rows.append(row)
        used += lines
    yield Group(group.heading, rows), used


def _tabular(
    header: Sequence[str],
    groups: Sequence[Group],
    columns: Sequence[int],
    labels: int,
    layout: _Layout,
) -> Iterator[str]:
    sides = {column: "l" if column < labels else "r" for column in columns}

    def line(cells: Sequence[Cell], anchor: str) -> str:
        texts = (_stacked(_lines(cells[c], layout.widths[c]), sides[c], anchor) for c in columns)
        return " & ".join(texts) + r" \\"

    yield rf"\begin{{tabular}}{{@{{}}{''.join(sides.values())}@{{}}}}"
    yield r"\toprule"
    yield line([Cell(title) for title in header], anchor="b")
    for heading, rows in groups:
        yield r"\midrule"
        if heading:
            for text in wrapped(heading, layout.room / _BOLD):
                italic = rf"\textit{{{escaped(text)}}}"
                yield rf"\multicolumn{{{len(columns)}}}{{@{{}}l@{{}}}}{{{italic}}} \\"
        yield from (line(row, anchor="t") for row in rows)
    yield r"\bottomrule"
    yield r"\end{tabular}"


def _lines(cell: Cell, points: float) -> list[str]:
    """Return a cell's lines as LaTeX. A number stays on one, and only its mean is bold."""
    if not cell.is_number:
        return [escaped(line) for line in wrapped(cell.text, points)]
    signed = re.sub(r"(?<![\w-])-(?=\d)", "\N{MINUS SIGN}", cell.text)
    mean, *error = map(escaped, signed.split(" ± "))
    if cell.bold:
        mean = rf"\textbf{{\boldmath {mean}}}"
    return [r"\,$\pm$\,".join([mean, *error])]


def _stacked(lines: Sequence[str], side: str, anchor: str) -> str:
    """Return a cell's lines as one LaTeX cell. A row's name indents its further lines."""
    if len(lines) == 1:
        return lines[0]
    is_name = (side, anchor) == ("l", "t")
    body = (rf"\\\hspace*{{{_INDENT}pt}}" if is_name else r"\\").join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{body}\end{{tabular}}"


def _paragraph(text: str) -> str:
    """Return text as LaTeX, in which a word that is wider than a column can break anywhere."""
    words = (
        r"\hspace{0pt plus 1pt}".join(map(escaped, word)) if width(word) > _WORDS else escaped(word)
        for word in text.split()
    )
    return " ".join(words)
