"""Adapts a model to MLflow's scoring server: CSV is read as written, and no path is opened."""

import base64
from contextlib import suppress
from functools import cache
from os import PathLike
from pathlib import Path
from typing import IO, Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE
from mlflow.pyfunc import scoring_server
from mlflow.types import DataType, Schema

from datamodules.core.errors import InputError
from study.predict.frames import ImageBytes


class BadRequest(MlflowException, InputError):
    """Bad input to a served model. MLflow's server shows a client only this kind of error."""

    def __init__(self, message: str) -> None:
        super().__init__(message, INVALID_PARAMETER_VALUE)


def images_of(data: Any) -> list[Path | ImageBytes]:
    """Return the images that a caller passed as a list, an array, a DataFrame or a dict.

    A client must not be able to make a server open its own files. So only what a request cannot
    become is taken for a path: a `Path` object, or a string in a plain list. MLflow's server turns
    each request into a DataFrame, an array or a dict, and a string there is an image in base64.
    """
    is_plain_list = isinstance(data, list | tuple)
    images: list[Path | ImageBytes] = []
    for number, value in enumerate(data if is_plain_list else _cells(data), start=1):
        if isinstance(value, dict):  # A row of the JSON format `instances`.
            images += images_of(value)
        elif isinstance(value, bytes):
            images.append(ImageBytes(value, number))
        elif isinstance(value, PathLike) or (is_plain_list and isinstance(value, str)):
            images.append(Path(value))
        else:
            images.append(ImageBytes(_from_base64(value, number), number))
    if not images:
        raise InputError("No image was given.")
    return images


def _cells(data: Any) -> list[Any]:
    if isinstance(data, dict):
        return [value for column in data.values() for value in _cells(column)]
    # NumPy's own type for bytes would drop the zeros at the end of a file.
    return list(np.asarray(data, dtype=object).ravel())


def _from_base64(value: Any, number: int) -> bytes:
    try:
        return base64.b64decode(value)
    except (TypeError, ValueError):
        raise InputError(f"Input {number} is not an image. {ImageBytes.ADVICE}") from None


def read_csv(csv_input: IO[str] | str, schema: Schema | None = None) -> pd.DataFrame:
    """Read a request's cells as they were written, so that CSV means what JSON means."""
    try:
        frame = pd.read_csv(csv_input, dtype=str, keep_default_na=False, index_col=False)
    except ValueError as error:
        raise BadRequest(f"Cannot read the CSV: {error}") from None
    if schema and not schema.is_tensor_spec():
        for name, kind in zip(schema.input_names(), schema.input_types(), strict=True):
            if kind == DataType.double and name in frame:
                with suppress(ValueError):  # The model then reads the text, or names the bad cell.
                    frame[name] = frame[name].replace("", "nan").astype(float)
    return frame


@cache
def leave_inputs_to_the_model(loader: str) -> None:
    """Replace the two functions by which MLflow changes inputs before a model gets them.

    Neither has a switch, and no signature or refusal can stand in for them. The tests show both
    faults on MLflow as it ships, and so will tell when a replacement is no longer needed.

    - The signature's check refuses a table that was read as text, and a list of paths. Models that
      are already registered are called in these ways, and their signatures cannot be changed.
    - The CSV reader turns the label `NA` into a missing value and, without a signature, `01067`
      into 1067. The model gets the very DataFrame that a valid JSON request gives, so it could not
      refuse one without the other.
    """
    library: Any = mlflow.pyfunc
    enforce = library._enforce_schema

    def enforce_for_others(data: Any, schema: Any, flavor: str | None = None) -> Any:
        return data if flavor == loader else enforce(data, schema, flavor)

    library._enforce_schema = enforce_for_others
    server: Any = scoring_server
    del server.parse_csv_input  # This fails loudly if MLflow ever renames its reader.
    server.parse_csv_input = read_csv
