"""Tiny Shakespeare (Karpathy 2015), and banking77 (Casanueva et al. 2020; CC BY 4.0)."""

import csv
import hashlib
import io
from pathlib import Path

import numpy as np

from datamodules.core.downloads import fetch
from datamodules.core.errors import InputError
from datamodules.core.splits import TEST, TRAIN, Assigned
from datamodules.text.characters import Characters
from datamodules.text.texts import Texts

_GITHUB = "https://raw.githubusercontent.com"
_BANKING = f"{_GITHUB}/PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b"
_FILES = {
    "shakespeare.txt": (
        f"{_GITHUB}/karpathy/char-rnn/6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e"
        "/data/tinyshakespeare/input.txt",
        "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",
    ),
    "banking77/train.csv": (
        f"{_BANKING}/banking_data/train.csv",
        "b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b",
    ),
    "banking77/test.csv": (
        f"{_BANKING}/banking_data/test.csv",
        "d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d",
    ),
}


def shakespeare(data_dir: Path) -> Characters:
    """Return Tiny Shakespeare, downloading it into `data_dir` if necessary."""
    return Characters(_read("shakespeare.txt", data_dir))


def banking77(data_dir: Path) -> Texts:
    """Return banking77 with its published test set. A fifth of its training rows validate."""
    train, test = (
        list(csv.DictReader(io.StringIO(_read(f"banking77/{part}.csv", data_dir), newline="")))
        for part in ("train", "test")
    )
    classes, labels = np.unique([row["category"] for row in train + test], return_inverse=True)
    split = Assigned.completed(np.repeat([TRAIN, TEST], [len(train), len(test)]))
    return Texts([row["text"] for row in train + test], labels, tuple(classes.tolist()), split)


def _read(name: str, data_dir: Path) -> str:
    url, sha256 = _FILES[name]
    path = fetch(data_dir / "text" / name, [url], f"sha256:{sha256}")
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise InputError(f"{path} is not the published file. Delete it to download it from {url}.")
    return content.decode()
