"""Loads a user's table as a dataset."""

import numpy as np

from datamodules.core.names import named
from datamodules.core.sources import TableSource
from datamodules.tables.column_reading import ColumnReader
from datamodules.tables.copies import copied_rows
from datamodules.tables.features import Features
from datamodules.tables.table import Table, features_fingerprint
from datamodules.tables.targets import Labelled, read_labelled
from datamodules.tables.user_splits import Splitter

_RARE_CLASS_ROWS = 5


def load(source: TableSource) -> Table:
    """Read a user's table, choose its features and its split, and note each choice for the user."""
    labelled = read_labelled(source)
    reader = ColumnReader(source, labelled.cells, labelled.has_target)
    splitter = Splitter(source, labelled, reader.columns)

    def prepare_features() -> Features:
        columns = [read for read in reader.columns if read.column.name not in splitter.split_by]
        return Features(columns, labelled, splitter.never_tested, reader.treated)

    features = prepare_features()
    if source.group_copies:
        splitter.keep_together(
            copied_rows(features.columns, features.values, splitter.targets, splitter.times)
        )
    splitter.check_subjects()
    if splitter.find_time(features.columns, features.values):
        # The split has become a fixed one, whose test rows may have no say in the features.
        features = prepare_features()

    split, split_notes = splitter.rule()
    task, *reading_notes = labelled.notes
    notes = [
        f"{len(labelled.targets):,} rows, {len(features.columns):,} features. {task}",
        *split_notes,
        *reading_notes,
        *features.notes,
        *_rare_class_notes(labelled),
    ]
    return Table(
        features.values,
        labelled.targets,
        labelled.classes,
        split,
        named_columns=tuple(features.columns),
        file_rows=np.flatnonzero(labelled.has_target),
        file_fingerprint=features_fingerprint(features.of_all_rows, features.columns),
        notes=tuple(notes),
    )


def _rare_class_notes(labelled: Labelled) -> list[str]:
    if not labelled.classes:
        return []
    counts = np.bincount(labelled.targets).tolist()
    rare = [
        name
        for name, count in zip(labelled.classes, counts, strict=True)
        if count < _RARE_CLASS_ROWS
    ]
    if not rare:
        return []
    return [f"Classes with fewer than {_RARE_CLASS_ROWS} rows, which may be typos: {named(rare)}."]
