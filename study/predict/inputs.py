"""Turns what a Python caller passes into what a model reads: a table, image files or a tensor."""

import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_bool_dtype, is_numeric_dtype
from PIL import Image, ImageOps
from torch import Tensor

from datamodules.core.columns import Column
from datamodules.core.descriptions import Input
from datamodules.core.errors import InputError
from datamodules.core.names import named
from datamodules.tables.header import folded
from datamodules.tables.sheet import Sheet
from study.predict.frames import ImageBytes

_ARRAY_COLUMN = re.compile(r"x\[(\d+)\]")
"""What a study calls the columns of an array that it was given."""
_MISSING_TO_PANDAS = ("None", "NA")
"""The words that pandas reads as missing values, but that a study may read as labels."""
_CHANNELS = (1, 3, 4)
_MODES_OF_PNG = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def as_frame(data: Any, names: Sequence[str]) -> pd.DataFrame:
    """Return rows as a DataFrame. `names` are the columns that the model reads.

    Columns are given those names only if they have none, so that an absent column is noticed.
    """
    if isinstance(data, pd.Series):
        is_one_row = set(names) <= set(map(str, data.index))
        return (
            pd.DataFrame([data.to_dict()], [data.name])
            if is_one_row
            else _with_column_names(data, names)
        )
    if isinstance(data, pd.DataFrame):
        has_names = not data.columns.equals(pd.RangeIndex(data.shape[1]))
        return (
            data
            if has_names or set(names) <= set(map(str, data))
            else _with_column_names(data, names)
        )
    if isinstance(data, dict):
        if all(np.ndim(column) == 0 for column in data.values()):
            return pd.DataFrame([{name: np.asarray(cell).item() for name, cell in data.items()}])
        return pd.DataFrame(data)
    if isinstance(data, Tensor):
        data = data.detach().cpu().numpy()
    if isinstance(data, np.ndarray) and data.dtype.names:
        return pd.DataFrame(data)
    if isinstance(data, list | tuple) and data and all(isinstance(row, dict) for row in data):
        return pd.DataFrame(list(data))
    return _with_column_names(data, names)


def _with_column_names(rows: Any, names: Sequence[str]) -> pd.DataFrame:
    """Name the columns of an array by their positions."""
    try:
        frame = pd.DataFrame(rows)
    except (TypeError, ValueError):
        raise InputError(
            f"This model reads a DataFrame, or an array with a row for each example. It was given "
            f"a {type(rows).__name__} of another shape."
        ) from None
    width = frame.shape[1]
    positions = [int(match[1]) for name in names if (match := _ARRAY_COLUMN.fullmatch(name))]
    if len(positions) == len(names) and width > max(positions):  # The study may have left some out.
        if width > max(positions) + 1:
            warnings.warn(
                f"The array has {width:,} columns, and the model reads none after "
                f"x[{max(positions)}]. They must be the study's columns, in the same order.",
                stacklevel=5,
            )
        return frame.set_axis([f"x[{position}]" for position in range(width)], axis=1)
    if width != len(names):
        raise InputError(
            f"The array's rows have a length of {width:,}, but the model reads these columns: "
            f"{named(list(names))}. Give a DataFrame, whose columns are matched by name."
        )
    return frame.set_axis(list(names), axis=1)


def restore_labels(sheet: Sheet, columns: Sequence[Column]) -> tuple[Sheet, list[str]]:
    """Undo what `pandas.read_csv` does to a category's labels, and return notes on that.

    It reads the code 01067 as the number 1067, and the labels None and NA as missing values.
    """
    cells, notes = sheet.cells.copy(), []
    names = {folded(name): name for name in cells.columns}
    for column in columns:
        name = column.name if column.name in cells else names.get(folded(column.name))
        if name is None or column.kind != "category":
            continue
        values = cells[name]
        ambiguous = [level for level in column.levels if level in _MISSING_TO_PANDAS]
        if is_numeric_dtype(values) and not is_bool_dtype(values):
            levels = pd.Series(column.levels)
            numbers = pd.to_numeric(levels, errors="coerce").dropna().drop_duplicates(keep=False)
            by_number = dict(zip(numbers, levels[numbers.index], strict=True))
            cells[name] = values.map(by_number).astype(object).fillna(values.astype(object))
        if not (ambiguous and values.isna().any()) or values.isin(ambiguous).any():
            continue
        if len(ambiguous) == 1 and "" not in column.levels:
            cells[name] = cells[name].astype(object).fillna(ambiguous[0])
            notes.append(f"Missing values in {name} count as its label '{ambiguous[0]}'.")
        else:
            notes.append(
                f"Missing values in {name} may be its label '{ambiguous[0]}', which pandas reads "
                "as missing. Pass the file's path, or read it with keep_default_na=False."
            )
    return replace(sheet, cells=cells), notes


def as_tensor(data: Any, expected: Input) -> Tensor:
    """Return a batch of inputs for a model that was trained on a datamodule, after checking it."""
    if isinstance(data, Tensor):
        data = data.detach().cpu()
    try:
        array = np.asarray(data, np.int64 if expected.integer else np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"This model reads an array of numbers: {error}.") from None
    if not np.isfinite(array).all():
        raise InputError("This model reads finite numbers, but the array holds NaN or infinity.")
    # The length of any later axis may vary, as that of a sequence or an image's side does.
    if array.ndim != 1 + len(expected.shape) or not len(array):
        shape = ", ".join(map(str, ("examples", *expected.shape)))
        raise InputError(f"This model reads an array of shape ({shape}), not {array.shape}.")
    return torch.tensor(array, dtype=None if expected.integer else torch.get_default_dtype())


def as_images(data: Any) -> list[Path | ImageBytes]:
    """Return paths as they are, and other images as files in memory, so all are read alike."""
    if isinstance(data, Tensor):
        data = data.detach().cpu().numpy()
    if isinstance(data, pd.DataFrame):
        if data.shape[1] != 1:
            raise InputError("This model reads images. Pass only the column that holds them.")
        data = data.iloc[:, 0]
    is_one_array = isinstance(data, np.ndarray) and _is_one_image(data)
    if is_one_array or isinstance(data, bytes | Image.Image):
        data = [data]
    elif isinstance(data, np.ndarray) and data.ndim == 3 and len(data) in (3, 4):
        warnings.warn(
            f"The array of shape {data.shape} is read as {len(data)} grey images. If it is one "
            "image with its channels first, pass it in a list.",
            stacklevel=4,
        )
    images = [_as_file(image, number) for number, image in enumerate(data, start=1)]
    if not images:
        raise InputError("No image was given.")
    return images


def _is_one_image(array: np.ndarray) -> bool:
    """Return whether an array is one image: it has two axes, or a third of 1, 3 or 4 channels."""
    return array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNELS)


def _as_file(image: Any, number: int) -> Path | ImageBytes:
    if isinstance(image, str | PathLike):
        return Path(image).expanduser()
    if isinstance(image, bytes):
        return ImageBytes(image, number)
    picture = image if isinstance(image, Image.Image) else _picture(np.asarray(image), number)
    picture = ImageOps.exif_transpose(picture)
    has_over_8_bits = picture.mode == "F" or picture.mode.startswith("I")
    if not has_over_8_bits and picture.mode not in _MODES_OF_PNG:
        picture = picture.convert("RGB")
    picture.save(file := io.BytesIO(), "TIFF" if has_over_8_bits else "PNG")
    return ImageBytes(file.getvalue(), number)


def _picture(pixels: np.ndarray, number: int) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] not in _CHANNELS and pixels.shape[0] in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    is_grey = pixels.ndim == 2 and pixels.dtype in (np.uint8, np.uint16)
    if not (is_grey or (_is_one_image(pixels) and pixels.dtype == np.uint8)):
        raise InputError(
            f"Image {number} is an array of {pixels.dtype} with the shape {pixels.shape}. Give "
            "pixels as uint8 from 0 to 255, shaped (height, width) or (height, width, channels)."
        )
    return Image.fromarray(pixels)
