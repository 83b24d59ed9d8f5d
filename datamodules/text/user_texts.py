"""One column of a user's table as texts."""

from contextlib import suppress

import numpy as np
import pandas as pd

from datamodules.core.columns import Column
from datamodules.core.errors import InputError
from datamodules.core.sources import TableSource
from datamodules.core.splits import Rule
from datamodules.tables.cells import MOSTLY
from datamodules.tables.column_reading import ReadColumn
from datamodules.tables.sheet import Sheet
from datamodules.tables.targets import Labelled, read_labelled
from datamodules.tables.user_splits import Splitter
from datamodules.text.copies import copied_texts
from datamodules.text.texts import Texts


def load(source: TableSource) -> Texts:
    assert source.text is not None
    rows = read_labelled(source)
    sheet = rows.cells.sheet
    if (column := sheet.find(source.text)) == sheet.find(source.target):
        raise InputError(f"'{column}' cannot be both the text and the target.")
    texts = [text for text, kept in zip(texts_of(sheet, column), rows.kept, strict=True) if kept]
    if len(set(texts)) < 2:
        fault = "the same" if any(texts) else "empty"
        raise InputError(f"The column '{column}' of {sheet.origin} is {fault} in every row.")
    split, split_notes = _split(source, rows, [column], texts)
    notes = [f"{len(texts):,} texts in '{column}'; other columns are no inputs. {rows.notes[0]}"]
    notes += [*split_notes, *rows.notes[1:]]
    if empty := texts.count(""):
        notes.append(f"Empty texts, which are kept: {empty:,}.")
    read, places = Column(column, "text", code_page=sheet.code_page), np.flatnonzero(rows.kept)
    return Texts(texts, rows.targets, rows.classes, split, read, places, tuple(notes))


def _split(
    source: TableSource, rows: Labelled, inputs: list[str], texts: list[str]
) -> tuple[Rule, list[str]]:
    """The columns beside the `inputs` may still say who wrote a text, and when."""
    cells, dates = rows.cells, []
    for name in cells.sheet.cells.columns:
        is_other = name not in (*inputs, *cells.sheet.unreadable, cells.sheet.find(source.target))
        if is_other and cells.share_of_dates(name) >= MOSTLY:
            # A fault in a column that the user has not asked for must not stop the study.
            with suppress(InputError):
                dates.append(ReadColumn(Column(name, "date"), cells.days(name)))
    splitter = Splitter(source, rows, dates)
    if source.group_copies:
        splitter.keep_together(copied_texts(texts))
    splitter.check_subjects()
    splitter.find_time()
    return splitter.rule()


def texts_of(sheet: Sheet, name: str) -> list[str]:
    """As they stand, since "NA" and "-" are texts too. Only the ends of lines are made alike."""
    cells = sheet.cells[sheet.find(name)]
    return ["" if pd.isna(cell) else "\n".join(str(cell).strip().splitlines()) for cell in cells]
