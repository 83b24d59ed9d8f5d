"""The loader that a kept model's MLmodel file names, for `mlflow.pyfunc.load_model`."""

import warnings
from functools import cache
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
import torch

from datamodules.tables.cells import Cells
from datamodules.tables.sheet import from_frame
from study.predict.frames import classify, segment
from study.predict.model import KeptModel
from study.predict.rows import predict_batches, predict_table


class PyfuncModel:
    def __init__(self, folder: Path) -> None:
        self.model = KeptModel(folder)

    def predict(self, data: Any, params: Any = None) -> Any:
        """Takes a DataFrame, paths of images, or for a datamodule's model an array of inputs."""
        model, card = self.model, self.model.card
        if card.columns:
            frame = data
            if not isinstance(data, pd.DataFrame):
                frame = pd.DataFrame(data, columns=[column.name for column in card.columns])
            table, notes = predict_table(model, Cells(from_frame(frame, "the DataFrame")))
            for note in notes:
                warnings.warn(note, stacklevel=2)
            return table.set_axis(frame.index)
        if card.size:
            paths = [Path(path) for path in np.ravel(data)]
            if card.info.task == "segmentation":
                return [segment(model, path) for path in paths]
            return classify(model, paths)
        dtype = torch.int64 if card.input.integer else torch.get_default_dtype()
        return predict_batches(model, torch.tensor(np.asarray(data), dtype=dtype).split(32))


@cache
def _leave_inputs_to_the_model() -> None:
    """MLflow would hold inputs to the signature, and has no switch for that.

    These models read more than a signature can say: names in any letter case, and plain arrays.
    """
    library: Any = mlflow.pyfunc
    enforce = getattr(library, "_enforce_schema", None)

    def enforce_for_others(data: Any, schema: Any, flavor: str | None = None) -> Any:
        return data if flavor == __name__ or not enforce else enforce(data, schema, flavor)

    library._enforce_schema = enforce_for_others


def _load_pyfunc(path: str) -> PyfuncModel:
    _leave_inputs_to_the_model()
    return PyfuncModel(Path(path))
