"""Loads one column of a user's table as a dataset of texts, or two columns as pairs of texts."""

from itertools import compress

import numpy as np
import pandas as pd

from datamodules.core.columns import Column
from datamodules.core.errors import InputError
from datamodules.core.sources import TableSource
from datamodules.core.splits import Rule
from datamodules.core.tokenizer import Text
from datamodules.tables.sheet import Sheet
from datamodules.tables.targets import Labelled, read_labelled
from datamodules.tables.user_splits import Splitter
from datamodules.text.copies import copied_texts
from datamodules.text.texts import Texts


def load(source: TableSource) -> Texts:
    """Read and split a user's texts, and note each choice for the user."""
    assert source.text is not None
    labelled = read_labelled(source)
    sheet = labelled.cells.sheet
    names = [sheet.find(name) for name in source.text]
    if (target := sheet.find(source.target)) in names:
        raise InputError(f"'{target}' cannot be both the text and the target.")
    if len(set(names)) < len(names):
        raise InputError(f"A pair of texts needs two columns, but '{names[0]}' is named twice.")
    columns = [list(compress(_texts_of(sheet, name), labelled.has_target)) for name in names]
    for name, column in zip(names, columns, strict=True):
        if len(set(column)) < 2:
            fault = "the same" if any(column) else "empty"
            raise InputError(f"The column '{name}' of {sheet.origin} is {fault} in every row.")
    joined = [" ".join(parts).strip() for parts in zip(*columns, strict=True)]
    split, split_notes = _split(source, labelled, joined)
    kind = "texts" if len(names) == 1 else "pairs of texts"
    where = " and ".join(f"'{name}'" for name in names)
    task, *reading_notes = labelled.notes
    notes = [
        f"{len(joined):,} {kind} in {where}; other columns are not inputs. {task}",
        *split_notes,
        *reading_notes,
    ]
    if empty := sum(column.count("") for column in columns):
        notes.append(f"Empty texts, which are kept: {empty:,}.")
    return Texts(
        texts=_paired(columns),
        targets=labelled.targets,
        classes=labelled.classes,
        split=split,
        columns=tuple(Column(name, "text", code_page=sheet.code_page) for name in names),
        file_rows=np.flatnonzero(labelled.has_target),
        notes=tuple(notes),
    )


def _split(source: TableSource, labelled: Labelled, texts: list[str]) -> tuple[Rule, list[str]]:
    """Choose the split. Other columns are not inputs, but may say who wrote a text, and when."""
    splitter = Splitter(source, labelled, columns=())
    if source.group_copies:
        splitter.keep_together(copied_texts(texts))
    splitter.check_subjects()
    splitter.find_time()
    return splitter.rule()


def texts_or_pairs(sheet: Sheet, names: list[str]) -> list[Text]:
    """Return each row's text from one column, or its pair of texts from two."""
    return _paired([_texts_of(sheet, name) for name in names])


def _paired(columns: list[list[str]]) -> list[Text]:
    if len(columns) == 1:
        return list(columns[0])
    return list(zip(columns[0], columns[1], strict=True))


def _texts_of(sheet: Sheet, name: str) -> list[str]:
    """Return a column's texts with uniform line endings. "NA" and "-" are texts here too."""
    cells = sheet.cells[sheet.find(name)]
    return ["" if pd.isna(cell) else "\n".join(str(cell).strip().splitlines()) for cell in cells]
