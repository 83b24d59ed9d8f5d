"""Turns DataFrames and arrays into the files that a user might have made of them."""

import io
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow
import safetensors.numpy
from numpy.typing import NDArray
from PIL import Image

from datamodules.core.errors import InputError
from datamodules.images.arrays import pictures
from datamodules.tables.sheet import with_plain_labels

Files = dict[str, bytes]
"""The contents of files, by relative path."""

_TARGET = "y"
_DATAMODULE = '''\
"""The arrays that run_study was given, split once into training, validation and test examples."""

from pathlib import Path

from lightning import LightningDataModule
from safetensors.torch import load_file
from torch.utils.data import DataLoader, TensorDataset


class Arrays(LightningDataModule):
    def __init__(self):
        super().__init__()
        self.arrays = load_file(Path(__file__).with_name("arrays.safetensors"))

    def loader(self, part):
        chosen = self.arrays["part"] == part
        return DataLoader(TensorDataset(self.arrays["x"][chosen], self.arrays["y"][chosen]))

    def train_dataloader(self):
        return self.loader(0)

    def val_dataloader(self):
        return self.loader(1)

    def test_dataloader(self):
        return self.loader(2)
'''
_PARTS_IN_TURN = np.array([0, 0, 1, 0, 2])
"""The parts that examples go to in turn: training (0), validation (1) and test (2)."""


class StoredData(NamedTuple):
    """A dataset as files, with the config entry under `data` that describes them."""

    files: Files
    paths: dict[str, str]
    """The entry's keys whose values are paths, relative to the files' folder."""
    settings: dict[str, str]
    """The entry's other keys."""


def is_data(value: object) -> bool:
    """Return whether this is a DataFrame, a NumPy array, a tensor or the like."""
    return hasattr(value, "__array__") and not isinstance(value, type | np.generic)


def is_pair(value: object) -> bool:
    """Return whether this is `(inputs, targets)`."""
    if not (isinstance(value, tuple | list) and len(value) == 2):
        return False
    return is_data(value[0]) or isinstance(value[0], list)


def store_frame(frame: Any, name: str) -> StoredData:
    """Return a DataFrame as a Parquet file, which keeps its numbers exact and its types."""
    origin = f"The DataFrame of data.{name}"
    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"data.{name} should be a pandas DataFrame, a path, or a pair of arrays (X, y), not "
            f"one {type(frame).__name__}."
        )
    frame = with_plain_labels(frame, origin).reset_index(drop=True)
    columns = {column: _storable(values) for column, values in frame.items()}
    content = pd.DataFrame(columns).to_parquet(index=False)
    return StoredData({"table.parquet": content}, {"table": "table.parquet"}, {})


def store_pair(pair: Any, name: str) -> StoredData:
    """Return `(inputs, targets)` as files: a table, 8-bit image files, or else a datamodule."""
    inputs, targets = pair
    x = inputs if isinstance(inputs, pd.DataFrame) else _as_array(inputs)
    y = _as_array(targets)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if not (x.ndim and y.ndim and len(x) == len(y)):
        raise InputError(
            f"data.{name} has inputs of shape {x.shape} and targets of shape {y.shape}. It needs "
            "one target for each input, along the first axis."
        )
    if isinstance(x, pd.DataFrame) or x.ndim <= 2:
        return _store_rows(x, y, targets, name)
    if x.dtype == np.uint8:
        return _store_images(x, y, name)
    return _store_tensors(x, y, name)


def _as_array(values: Any) -> NDArray[Any]:
    if hasattr(values, "detach"):  # A tensor may be on a GPU, or of a type that NumPy lacks.
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.itemsize < 4 else values
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, values.data)
    return np.asarray(values)


def _storable(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """Return a column in a type that Parquet has. Where it has none, the cells become text."""
    if isinstance(values.dtype, pd.SparseDtype):
        values = pd.Series(np.asarray(values))
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object).infer_objects()
    if isinstance(values.dtype, pd.PeriodDtype):
        return pd.Series(pd.PeriodIndex(values).to_timestamp())
    if values.dtype == np.float16:
        return values.astype(np.float32)
    try:
        if not isinstance(pyarrow.array(values).type, pyarrow.BaseExtensionType):
            return values
    except (pyarrow.ArrowException, OverflowError, TypeError):
        pass
    return values.astype(object).map(str, na_action="ignore").astype("str")


def _store_rows(x: Any, y: NDArray[Any], targets: Any, name: str) -> StoredData:
    if y.ndim != 1:
        raise InputError(
            f"The targets of data.{name} have the shape {y.shape}. A study takes one number or "
            "label for each row. For one-hot labels, pass y.argmax(1)."
        )
    is_labelled = isinstance(targets, pd.Series | pd.DataFrame)
    if not isinstance(x, pd.DataFrame):
        rows = x.reshape(len(x), -1)
        x = pd.DataFrame(rows, columns=[f"x[{place}]" for place in range(rows.shape[1])])
    elif is_labelled and not targets.index.equals(x.index):
        raise InputError(
            f"The inputs and targets of data.{name} have different indexes, so it is unclear "
            "which belong together. Pass y.loc[X.index], or y.to_numpy() to pair them by position."
        )
    frame = with_plain_labels(x, f"The DataFrame of data.{name}")
    target = _TARGET
    while target in frame:
        target += "_target"
    stored = store_frame(frame.assign(**{target: y}), name)
    return stored._replace(settings={"target": target})


def _store_images(x: NDArray[Any], y: NDArray[Any], name: str) -> StoredData:
    images = pictures(x, f"data.{name}")
    digits = len(str(len(images)))
    names = [f"{number:0{digits}}.png" for number in range(len(images))]
    if y.dtype.kind == "f" or y.ndim not in (1, 3):
        raise InputError(
            f"8-bit images take a class label or a mask of integers each, but the targets of "
            f"data.{name} are {y.dtype} of shape {y.shape}. For a regression, pass the images as "
            "floats of shape (images, channels, height, width)."
        )
    if y.ndim == 1:
        labels = [_folder_name(label, name) for label in y.tolist()]
        paths = (f"images/{label}/{file}" for label, file in zip(labels, names, strict=True))
        return StoredData(
            dict(zip(paths, map(_png, images), strict=True)), {"folder": "images"}, {}
        )
    if y.min() < 0 or y.max() > 255:
        raise InputError(f"The masks of data.{name} should hold class indices, and 255 for void.")
    files = {}
    for file, image, mask in zip(names, images, y.astype(np.uint8), strict=True):
        files[f"images/{file}"], files[f"masks/{file}"] = _png(image), _png(Image.fromarray(mask))
    return StoredData(files, {"folder": "images", "masks": "masks"}, {})


def _folder_name(label: Any, name: str) -> str:
    text = "" if pd.isna(label) else str(label)
    if not text or text.startswith((".", "__")) or set(text) & set("/\\\0"):
        raise InputError(f"The label {label!r} of data.{name} cannot name a folder. Rename it.")
    return text


def _png(image: Image.Image) -> bytes:
    image.save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def _store_tensors(x: NDArray[Any], y: NDArray[Any], name: str) -> StoredData:
    """Split arrays once, and return them with the source of a datamodule that reads them."""
    if x.dtype.kind not in "fiub" or y.dtype.kind not in "fiub":
        raise InputError(
            f"data.{name} should hold numbers, with classes numbered from 0, not {x.dtype} and "
            f"{y.dtype}."
        )
    if y.dtype.kind == "i" and y.min() < 0:
        raise InputError(
            f"The targets of data.{name} are integers, and so classes, but one is {y.min()}. "
            "Number the classes from 0, or pass floats for a regression."
        )
    if x.ndim == 4 and x.shape[3] in (1, 3) and x.shape[1] > 4:
        raise InputError(
            f"The images of data.{name} have the shape {x.shape}, with their channels last. Pass "
            "them as (images, channels, height, width), or as uint8."
        )
    if np.isin(y, (0, 1)).all():  # These are two classes even as floats, just as in a table.
        y = y.astype(np.int64)
    order = np.random.default_rng(0).permutation(len(y))
    if y.ndim == 1 and y.dtype.kind != "f":  # Each part then gets its share of every class.
        order = order[np.argsort(y[order], kind="stable")]
    part = np.empty(len(y), np.int64)
    part[order] = np.resize(_PARTS_IN_TURN, len(y))
    arrays: dict[str, NDArray[Any]] = {
        "x": np.ascontiguousarray(x, np.float32),
        "y": np.ascontiguousarray(y, np.float64 if y.dtype.kind == "f" else np.int64),
        "part": part,
    }
    files = {
        "arrays.safetensors": safetensors.numpy.save(arrays),
        "arrays.py": _DATAMODULE.encode(),
    }
    return StoredData(files, {"datamodule": "arrays.py:Arrays"}, {})
