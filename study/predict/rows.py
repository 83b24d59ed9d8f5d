"""Predictions for a table."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.core.columns import Column
from datamodules.core.descriptions import IGNORED
from datamodules.core.errors import InputError
from datamodules.tables.cells import Cells, Numbers
from datamodules.tables.encoding import Encoder
from datamodules.tables.features import named, read_features
from datamodules.tables.table import fingerprint
from datamodules.text.datamodule import EVALUATION_ROWS, padded
from datamodules.text.user_texts import texts_of
from study.likelihoods.base import Prediction
from study.predict.model import KeptModel

_ROWS = 256


def predict_table(model: KeptModel, cells: Cells) -> tuple[pd.DataFrame, list[str]]:
    """One row for each of the sheet's, and notes on what was new to the model."""
    card = model.card
    if not card.columns:
        wanted = "images" if card.size else "tensors, through mlflow.pyfunc"
        raise InputError(f"This model reads {wanted}, not a table.")
    if tokenizer := model.spec.tokenizer:
        tokens, cut = tokenizer(texts_of(cells.sheet, card.columns[0].name))
        batches = (
            padded(tokens[i : i + EVALUATION_ROWS]) for i in range(0, len(tokens), EVALUATION_ROWS)
        )
        return predict_batches(model, batches), [tokenizer.cut_note(cut)] * bool(cut)
    values, encoder = read_features(cells, card.columns), Encoder(card.columns, model.fitted)
    table = predict_batches(model, (encoder(v[None])[0] for v in torch.tensor(values).split(_ROWS)))
    if card.fingerprint == fingerprint(values):
        table["test_row"] = np.isin(np.arange(len(table)), model.fitted["test_rows"])
    return table, _notes(card.columns, values)


def predict_batches(model: KeptModel, batches: Iterable[Tensor]) -> pd.DataFrame:
    """A language model predicts what follows each row's last token."""
    with model.predicting(model.inference) as predict:
        language = model.card.info.task == "language"
        parts = [model.columns(_last(predict(x), x) if language else predict(x)) for x in batches]
    return pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def _last(prediction: Prediction, x: Tensor) -> Prediction:
    places = torch.full_like(x, IGNORED, device=prediction.guess.device)
    places[:, -1] = 0
    return prediction.points(places)[0]


def _notes(columns: tuple[Column, ...], values: Numbers) -> list[str]:
    def counted(flags: NDArray[np.bool_]) -> str:
        counts = zip(columns, flags.sum(0), strict=True)
        return named([f"{column.name} ({count:,})" for column, count in counts if count])

    unseen = (values < 0) & np.array([column.kind == "category" for column in columns])
    notes = {
        "Unseen categories, which count as none of the known ones": counted(unseen),
        "Gaps, filled with the training rows' mean": counted(np.isnan(values)),
    }
    return [f"{treatment}: {where}." for treatment, where in notes.items() if where]
