"""Reads the files to predict for, with the keys that `predict` and `Model.predict` share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from datamodules.core.errors import InputError, unknown
from datamodules.core.sources import ImageSource, TableSource
from datamodules.images.files import image_files
from datamodules.tables.cells import Cells
from datamodules.tables.sheet import read_sheet
from study.config.keys import validate
from study.predict.rows import predict_table
from study.saved_models.pool import Pool

_TABLE_KEYS = ("sheet", "decimal", "dates", "encoding", "missing")


def predict_file(
    pool: Pool, path: Path, options: Mapping[str, Any]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the predictions for a table's file, with notes on what was new to the model."""
    source, columns = table_source(options), pool.card.columns
    names = [column.name for column in columns]
    code_page = columns[0].code_page if columns else ""
    sheet = read_sheet(path, names, source.sheet, source.encoding, code_page)
    table, notes = predict_table(pool, Cells(sheet, source.decimal, source.dates, source.missing))
    table.insert(0, "row", sheet.cells.index)
    return table, [*filter(None, [sheet.encoding_note]), *notes]


def table_source(options: Mapping[str, Any]) -> TableSource:
    """Check the keys that say how a table is read, and return them with their defaults."""
    if unknown_keys := [key for key in options if key not in _TABLE_KEYS]:
        raise unknown("key", unknown_keys[0], _TABLE_KEYS)
    return validate(TableSource, {"table": "", "target": "", **options})


def reads_first_page(options: Mapping[str, Any]) -> bool:
    """Check the keys that say how images are read, and return whether `pages` is `first`."""
    if unknown_keys := [key for key in options if key != "pages"]:
        raise unknown("key", unknown_keys[0], ["pages"])
    return validate(ImageSource, {"folder": "", **options}).pages == "first"


def images_at(source: Path) -> tuple[Path, list[Path]]:
    """Return the folder that images' names are relative to, and the images at `source`."""
    if source.is_dir():
        root, paths = source, image_files(source)
    else:
        root, paths = source.parent, [source]
    if not (paths and source.exists()):
        raise InputError(f"There is no image at {source}.")
    return root, paths
