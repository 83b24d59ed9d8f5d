"""Writes the benchmarks' tables in Markdown."""

from collections.abc import Iterable, Sequence


def markdown_table(
    header: Sequence[object], rows: Iterable[Iterable[object]], text_columns: int = 1
) -> str:
    """Return a table whose first `text_columns` are aligned left, and whose others right."""
    alignment = [":--"] * text_columns + ["--:"] * (len(header) - text_columns)
    lines = (" | ".join(map(str, line)) for line in (header, alignment, *rows))
    return "\n".join(f"| {line} |" for line in lines)
