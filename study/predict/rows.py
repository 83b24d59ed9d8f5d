"""Predicts for the rows of a table, and for any batches of inputs that are ready."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.core.columns import Column, Numbers
from datamodules.core.digests import fingerprint
from datamodules.core.errors import InputError
from datamodules.core.names import counted, named
from datamodules.core.scaling import Scaler
from datamodules.tables.cells import Cells
from datamodules.tables.column_reading import read_features
from datamodules.tables.encoding import Encoder
from datamodules.tables.features import as_input
from datamodules.tables.table import features_fingerprint
from datamodules.tables.tails import far_from
from datamodules.text.datamodule import padded
from datamodules.text.user_texts import texts_or_pairs
from study.core.rows import named_columns
from study.saved_models.pool import Pool

_ROWS_PER_BATCH = 256


class Features(NamedTuple):
    """A table's input columns as one saved model reads them. Both arrays are (rows, columns)."""

    read: Numbers
    """The numbers as they were read."""
    values: Numbers
    """The numbers after any logarithm, with sentinel values turned into missing values."""


def predict_table(pool: Pool, cells: Cells) -> tuple[pd.DataFrame, list[str]]:
    """Return a row of predictions for each row of a table, and notes on what was new in it."""
    card = pool.card
    if not card.columns:
        wanted = "images" if card.size else "arrays, through load_model"
        raise InputError(f"This model reads {wanted}, not a table.")
    if cells.sheet.cells.empty:
        raise InputError(f"There are no rows in {cells.sheet.origin}.")
    if tokenizer := pool.members[0].spec.tokenizer:
        names = [column.name for column in card.columns]
        tokens, too_long = tokenizer(texts_or_pairs(cells.sheet, names))
        batches = (padded([text]) for text in tokens)  # Padding would change a text's masks.
        return predict_batches(pool, batches), tokenizer.notes_on(too_long)

    features = read_rows(pool, cells)
    table = _predictions(pool, encoded(pool, features))
    read, values = features[0]
    outside = _out_of_range(card.columns, read, Scaler.of(pool.members[0].fitted, "features"))
    table["out_of_range"] = np.asarray(outside.any(1))
    notes = _notes(card.columns, values, outside)
    # The cards of formats 1 and 2 hold the fingerprint of the values' every bit.
    of_these_rows = features_fingerprint(values, card.columns), fingerprint(values)
    if all(member.card.fingerprint in of_these_rows for member in pool.members):
        rows = np.arange(len(table))
        tested = [np.isin(rows, member.fitted["test_rows"]) for member in pool.members]
        table["test_row"] = np.all(tested, axis=0)
        if not np.array_equal(table["test_row"], tested[0]):
            notes.append(
                "These are the study's own rows, on which the ensemble has trained. For its "
                "members' predictions of unseen rows, see the study's folder predictions/."
            )
    return table, notes


def read_rows(pool: Pool, cells: Cells) -> list[Features]:
    """Return the features for each member of the ensemble.

    They are the same for all, unless the study's table changed between the members' trainings.
    """
    by_columns: dict[str, Features] = {}
    for columns in (member.card.columns for member in pool.members):
        if repr(columns) not in by_columns:  # A column's `==` ignores how its cells are read.
            read = read_features(cells.of(cells.sheet), columns)
            values = [as_input(*pair) for pair in zip(columns, read.T, strict=True)]
            by_columns[repr(columns)] = Features(read, np.column_stack(values))
    return [by_columns[repr(member.card.columns)] for member in pool.members]


def encoded(pool: Pool, features: Sequence[Features]) -> Iterator[list[Tensor]]:
    """Yield batches of rows, as each member's own scaler and encoder turn them into inputs."""
    encoders = [Encoder(member.card.columns, member.fitted) for member in pool.members]
    for start in range(0, len(features[0].values), _ROWS_PER_BATCH):
        yield [
            encoder(torch.tensor(each.values[None, start : start + _ROWS_PER_BATCH]))[0]
            for encoder, each in zip(encoders, features, strict=True)
        ]


def predict_batches(pool: Pool, batches: Iterable[Tensor]) -> pd.DataFrame:
    """Return a row of predictions for each example, from inputs that all members share."""
    return _predictions(pool, ([x] * len(pool.members) for x in batches))


def _predictions(pool: Pool, batches: Iterable[Sequence[Tensor]]) -> pd.DataFrame:
    classes = pool.card.info.classes
    parts = [named_columns(each.arrays(), classes) for each in pool.predictions(batches)]
    return pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def _out_of_range(columns: tuple[Column, ...], read: Numbers, scaler: Scaler) -> NDArray[np.bool_]:
    """Return which values lie far outside those of training, as (rows, columns).

    A value is far if it lies beyond its column's range by a tenth of that range. Where the model
    has no stored range, it is far at five standard deviations from the mean.
    """
    means, scales = (
        np.broadcast_to(np.ravel(t), len(columns)) for t in (scaler.mean, scaler.scale)
    )
    outside: NDArray[np.bool_] = np.abs(read - means) > 5 * scales
    for index, column in enumerate(columns):
        if column.kind == "category":
            outside[:, index] = False
        elif column.span:
            low, high = as_input(column, np.array(column.span))
            is_far = far_from(as_input(column, read[:, index]), (low, high), reach=0.1)
            outside[:, index] = is_far | column.is_invalid(read[:, index])
    return outside


def _notes(columns: tuple[Column, ...], values: Numbers, outside: NDArray[np.bool_]) -> list[str]:
    def by_column(flags: NDArray[np.bool_]) -> str:
        counts = zip(columns, flags.sum(0), strict=True)
        return named(
            [f"{column.name} ({counted(count, 'row')})" for column, count in counts if count]
        )

    unseen = (values < 0) & np.array([column.kind == "category" for column in columns])
    notes = {
        "Out of the range that the model was trained on (see out_of_range)": by_column(outside),
        "Unseen categories, which get 0 in all of their column's one-hot inputs": by_column(unseen),
        "Missing values, filled with the training rows' mean": by_column(np.isnan(values)),
    }
    return [f"{treatment}: {where}." for treatment, where in notes.items() if where]
