"""A user's table as a dataset."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from datamodules.core.errors import InputError
from datamodules.core.limits import check_limit
from datamodules.core.names import named
from datamodules.core.sources import TableSource
from datamodules.tables.cells import Cells
from datamodules.tables.features import Features
from datamodules.tables.table import Table, fingerprint
from datamodules.tables.targets import read_labelled
from datamodules.tables.user_splits import choose_split


def load(source: TableSource) -> Table:
    cells, kept, targets, classes, (task, *how) = read_labelled(source)
    split, description = choose_split(source, cells, kept, targets, bool(classes))
    features = _features(source, cells, kept, targets.astype(np.float64))
    all_rows = np.column_stack(features.values)
    values = all_rows if kept.all() else all_rows[kept]
    notes = [
        f"{len(targets):,} rows, {values.shape[1]:,} features. {task}",
        f"Split {description}.",
        *how,
        *features.notes,
        *_row_notes(values, targets, classes),
    ]
    return Table(
        values,
        targets,
        classes,
        split,
        named_columns=tuple(features.columns),
        file_rows=np.flatnonzero(kept),
        file_fingerprint=fingerprint(all_rows),
        notes=tuple(notes),
    )


def _features(
    source: TableSource, cells: Cells, kept: NDArray[np.bool_], targets: NDArray[Any]
) -> Features:
    sheet = cells.sheet
    roles = (source.target, source.group, source.time, source.split_column, *source.ignore)
    taken = {sheet.find(name) for name in roles if name is not None}
    logs = {sheet.find(name) for name in source.logarithmic or ()}
    if sheet.find(source.target) in logs:
        raise InputError("logarithmic is for features. Take the target's logarithm in the file.")
    kinds = {sheet.find(name): "category" for name in source.categorical}
    kinds |= {sheet.find(name): "date" for name in source.dated}
    kinds |= {sheet.find(name): "number" for name in (*source.numeric, *logs)}
    features = Features(cells, kept, targets, sheet.find(source.target))
    for name in sheet.cells.columns:
        if name not in taken:
            features.add(
                name, kinds.get(name), None if source.logarithmic is None else name in logs
            )
    if not features.columns:
        raise InputError(" ".join([f"{sheet.origin} has no usable feature.", *features.notes]))
    inputs = sum(column.inputs for column in features.columns)
    check_limit("inputs after encoding", inputs, sheet.origin, "Leave some out with ignore=.")
    return features


def _row_notes(values: NDArray[Any], targets: NDArray[Any], classes: tuple[str, ...]) -> list[str]:
    hashes = pd.util.hash_pandas_object(pd.DataFrame(values, copy=False), index=False)
    repeated = int(pd.DataFrame({"x": hashes, "y": targets}).duplicated().sum())
    counts = np.bincount(targets.astype(np.int64)).tolist() if classes else []
    rare = [name for name, count in zip(classes, counts, strict=True) if count < 5]
    notes = {
        f"Duplicate rows are kept, so one may train while its copy tests: {repeated:,}.": repeated,
        f"Classes with fewer than 5 rows, which may be slips: {named(rare)}.": rare,
    }
    return [note for note, applies in notes.items() if applies]
