"""MNIST (LeCun, Cortes, Burges) and Fashion-MNIST (Xiao, Rasul, Vollgraf), from IDX files."""

import gzip
import math
import sys
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datamodules.core.downloads import fetch
from datamodules.core.errors import InputError
from datamodules.core.splits import Fixed
from datamodules.tables.table import Table

_MIRRORS = {
    "mnist": (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
    ),
    "fashion-mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    ),
}
_MD5 = {
    "mnist/train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "mnist/train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "mnist/t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "mnist/t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    "fashion-mnist/train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "fashion-mnist/train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
    "fashion-mnist/t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
    "fashion-mnist/t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
}
_IDX_OF_BYTES = 0x800  # Such a file's magic number is this plus its number of axes.
_CLASSES = {
    "mnist": tuple("0123456789"),
    "fashion-mnist": (
        *("T-shirt/top", "trouser", "pullover", "dress", "coat"),
        *("sandal", "shirt", "sneaker", "bag", "ankle boot"),
    ),
}


def load(name: str, data_dir: Path) -> Table:
    """Return `mnist` or `fashion-mnist`, downloading it into `data_dir` if necessary.

    It has the official test set, and the last sixth of the training images validate. The other
    dataset's test images serve as out-of-distribution inputs.
    """
    train_images, train_labels = labelled_images(name, "train", data_dir)
    test_images, test_labels = labelled_images(name, "t10k", data_dir)
    other = "fashion-mnist" if name == "mnist" else "mnist"
    return Table(
        np.vstack([train_images, test_images]),
        np.hstack([train_labels, test_labels]),
        classes=_CLASSES[name],
        split=Fixed(validation=len(train_labels) // 6, test=len(test_labels)),
        pixel_max=255.0,
        outliers=_outliers(other, data_dir),
    )


def read_idx(path: Path, item_shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Return the items of a gzipped IDX file of bytes, flattened to (items, values)."""
    axes = 1 + len(item_shape)
    try:
        content = gzip.decompress(path.read_bytes())
        magic, items, *shape = np.frombuffer(content, ">u4", count=1 + axes).tolist()
        if magic != _IDX_OF_BYTES + axes or tuple(shape) != item_shape:
            raise ValueError("its header describes other data")
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * axes)
        return values.reshape(items, math.prod(item_shape))
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is damaged: {error}. Delete it to download it again.") from error


def _outliers(name: str, data_dir: Path) -> NDArray[np.uint8] | None:
    try:
        path = _fetch(name, "t10k-images-idx3-ubyte.gz", data_dir)
    except InputError as error:
        print(f"Going on without out-of-distribution scores. {error}", file=sys.stderr)
        return None
    return read_idx(path, (28, 28))


def labelled_images(
    name: str, part: str, data_dir: Path
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return the flattened images and the labels of the official part `train` or `t10k`."""
    images = read_idx(_fetch(name, f"{part}-images-idx3-ubyte.gz", data_dir), (28, 28))
    path = _fetch(name, f"{part}-labels-idx1-ubyte.gz", data_dir)
    labels = read_idx(path, ()).ravel()
    if len(labels) != len(images) or labels.max(initial=0) > 9:
        raise InputError(
            f"{path} does not hold one label from 0 to 9 for each of the {len(images)} images. "
            "Delete it to download it again."
        )
    return images, labels


def _fetch(name: str, file: str, data_dir: Path) -> Path:
    urls = [mirror + file for mirror in _MIRRORS[name]]
    return fetch(data_dir / name / file, urls, "md5:" + _MD5[f"{name}/{file}"])
