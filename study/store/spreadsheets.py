"""Writes tables to files, such that a spreadsheet never runs a user's text as a formula."""

import io
import re
from pathlib import Path

import pandas as pd
from pandas.api.types import is_numeric_dtype

from datamodules.core.errors import InputError
from datamodules.core.sources import TABLE_SUFFIXES
from study.core.atomic import write_atomically

_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*$)")
_SHEET_ROWS = 1_048_575


def inert(text: str) -> str:
    """Return the text, with a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def check_format(path: Path) -> None:
    """Raise an InputError unless `write_table` knows the path's suffix."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"{path} should end in .csv, .tsv, .xlsx or .parquet.")


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a table atomically, in the format that the path's suffix names."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        write_atomically(path, table.to_parquet(index=False))
    elif suffix == ".xlsx":
        write_atomically(path, _workbook(table))
    else:
        table = table.infer_objects()  # Numbers become objects when joined to an empty table.
        texts = [name for name in table if not is_numeric_dtype(table[name])]
        safe = table.assign(**{str(n): table[n].map(inert, na_action="ignore") for n in texts})
        write_atomically(path, safe.to_csv(index=False, sep="\t" if suffix == ".tsv" else ","))


def _workbook(table: pd.DataFrame) -> bytes:
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if len(table) > _SHEET_ROWS:
        raise InputError(f"A workbook holds {_SHEET_ROWS:,} rows. Write .csv or .parquet instead.")
    table = table.replace(ILLEGAL_CHARACTERS_RE, " ", regex=True)
    table = table.rename(columns=lambda name: ILLEGAL_CHARACTERS_RE.sub(" ", name))
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="openpyxl") as writer:
        table.to_excel(writer, sheet_name="table", index=False)
        for row in writer.sheets["table"].iter_rows():
            for cell in row:
                if cell.data_type in "fe":  # openpyxl takes "=..." for a formula, "#N/A" an error.
                    cell.data_type = "s"
    return buffer.getvalue()
