"""What a saved model needs of MLflow's scoring server: CSV as it was written, and no paths."""

import base64
from contextlib import suppress
from functools import cache
from os import PathLike
from pathlib import Path
from traceback import walk_stack
from typing import IO, Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.environment_variables import _MLFLOW_IS_IN_SERVING_ENVIRONMENT
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import scoring_server
from mlflow.types import DataType, Schema

from datamodules.core.errors import InputError
from study.predict.frames import ImageBytes


def is_serving() -> bool:
    """Whether the inputs come from a client of MLflow's scoring server.

    MLflow has no public way to ask. Either of two signs is enough, so that a change to one of them
    opens no path: the flag that the server sets, and its code among the callers.
    """
    callers = (frame.f_globals.get("__name__") for frame, _ in walk_stack(None))
    return bool(_MLFLOW_IS_IN_SERVING_ENVIRONMENT.get()) or scoring_server.__name__ in callers


def images_of(data: Any) -> list[Path | ImageBytes]:
    """The images that a caller passed, as a list, an array, a DataFrame or a dict of columns.

    A string is a path in the caller's own process. In a server it is an image in base64, since a
    client must not be able to make the server open its own files.
    """
    if isinstance(data, dict):
        data = [value for column in data.values() for value in _flattened(column)]
    images: list[Path | ImageBytes] = []
    may_open_paths = not is_serving()
    for number, value in enumerate(_flattened(data), start=1):
        if isinstance(value, dict):  # A row of the JSON format `instances`.
            images += images_of(value)
        elif isinstance(value, bytes):
            images.append(ImageBytes(value, number))
        elif isinstance(value, str | PathLike) and may_open_paths:
            images.append(Path(value))
        else:
            images.append(ImageBytes(_from_base64(value, number), number))
    if not images:
        raise InputError("No image was given.")
    return images


def _flattened(values: Any) -> list[Any]:
    # NumPy's own type for bytes would drop the zeros at the end of a file.
    return list(np.asarray(values, dtype=object).ravel())


def _from_base64(value: Any, number: int) -> bytes:
    try:
        return base64.b64decode(value)
    except (TypeError, ValueError):
        raise InputError(f"Input {number} is not an image. {ImageBytes.ADVICE}") from None


def read_csv(csv_input: IO[str] | str, schema: Schema | None = None) -> pd.DataFrame:
    """Reads a request's cells as they were written, so that CSV means what JSON means.

    MLflow's own reader takes the labels `NA` and `None` for missing values, and 01067 for 1067.
    """
    try:
        frame = pd.read_csv(csv_input, dtype=str, keep_default_na=False, index_col=False)
    except ValueError as error:
        raise MlflowException.invalid_parameter_value(f"Cannot read the CSV: {error}") from None
    if schema and not schema.is_tensor_spec():
        for name, kind in zip(schema.input_names(), schema.input_types(), strict=True):
            if kind == DataType.double and name in frame:
                with suppress(ValueError):  # The model then reads the text, or names the bad cell.
                    frame[name] = frame[name].replace("", "nan").astype(float)
    return frame


@cache
def leave_inputs_to_the_model(loader: str) -> None:
    """Stops MLflow from changing the inputs of this loader's models. It has no switch for that.

    These models read more than a signature can say: names in any letter case, and plain arrays.
    """
    library: Any = mlflow.pyfunc
    enforce = library._enforce_schema

    def enforce_for_others(data: Any, schema: Any, flavor: str | None = None) -> Any:
        return data if flavor == loader else enforce(data, schema, flavor)

    library._enforce_schema = enforce_for_others
    server: Any = scoring_server
    del server.parse_csv_input  # It fails if MLflow renames its reader, which would misread CSV.
    server.parse_csv_input = read_csv
