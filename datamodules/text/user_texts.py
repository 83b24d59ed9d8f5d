"""One column of a user's table as texts."""

import numpy as np
import pandas as pd

from datamodules.core.columns import Column
from datamodules.core.errors import InputError
from datamodules.core.sources import TableSource
from datamodules.tables.sheet import Sheet
from datamodules.tables.targets import read_labelled
from datamodules.tables.user_splits import choose_split
from datamodules.text.texts import Texts


def load(source: TableSource) -> Texts:
    assert source.text is not None
    rows = read_labelled(source)
    split, how = choose_split(source, rows.cells, rows.kept, rows.targets, bool(rows.classes))
    sheet = rows.cells.sheet
    if (column := sheet.find(source.text)) == sheet.find(source.target):
        raise InputError(f"'{column}' cannot be both the text and the target.")
    texts = [text for text, kept in zip(texts_of(sheet, column), rows.kept, strict=True) if kept]
    if len(set(texts)) < 2:
        fault = "the same" if any(texts) else "empty"
        raise InputError(f"The column '{column}' of {sheet.origin} is {fault} in every row.")
    counts = {
        "Empty texts, which are kept": texts.count(""),
        "Repeated texts, so one may train while its copy tests": len(texts) - len(set(texts)),
    }
    notes = [f"{len(texts):,} texts in '{column}'; other columns are not read. {rows.notes[0]}"]
    notes.append(f"Split {how}.")
    notes += [*rows.notes[1:], *(f"{what}: {count:,}." for what, count in counts.items() if count)]
    read, places = Column(column, "text", code_page=sheet.code_page), np.flatnonzero(rows.kept)
    return Texts(texts, rows.targets, rows.classes, split, read, places, tuple(notes))


def texts_of(sheet: Sheet, name: str) -> list[str]:
    """As they stand, since "NA" and "-" are texts too. Only the ends of lines are made alike."""
    cells = sheet.cells[sheet.find(name)]
    return ["" if pd.isna(cell) else "\n".join(str(cell).strip().splitlines()) for cell in cells]
