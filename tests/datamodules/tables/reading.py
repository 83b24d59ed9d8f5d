"""Helpers for the tests of how users' tables are read."""

import numpy as np
import pandas as pd

from datamodules.core.sources import TableSource
from datamodules.tables import user_table
from datamodules.tables.cells import Cells
from datamodules.tables.column_reading import read_features
from datamodules.tables.features import as_input
from datamodules.tables.sheet import from_frame
from datamodules.tables.targets import read_labelled
from tests.examples import houses

CLEAN = houses()
ROWS = np.arange(len(CLEAN))


def source(path, **options):
    return TableSource(table=str(path), **{"target": "price", **options})


def saved(frame, folder):
    frame.to_csv(folder / "table.csv", index=False)
    return folder / "table.csv"


def load(path, **options):
    return user_table.load(source(path, **options))


def labelled(path, **options):
    return read_labelled(source(path, **options))


def said(table):
    return " ".join(table.notes)


def column_of(table, name):
    """The values of one feature, or its labels if it is a category."""
    place = [column.name for column in table.columns].index(name)
    values, levels = table.features[:, place], table.columns[place].levels
    return [levels[int(code)] for code in values] if levels else values


def as_new(table, **cells):
    """The values of one feature in new rows, as `predict` reads them."""
    (column,) = (column for column in table.columns if column.name in cells)
    read = read_features(Cells(from_frame(pd.DataFrame(cells), "new rows")), [column])
    return as_input(column, read)[:, 0]
