"""Tells which examples of a user's datamodule are the same, whichever objects hold them."""

import math
import os
from collections.abc import Hashable, Sized
from functools import lru_cache
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Subset

from datamodules.core.columns import Column, Numbers
from datamodules.core.groups import equal_rows, join
from datamodules.core.splits import PARTS, Indices
from datamodules.loaders.examples import Examples
from datamodules.tables.copies import copied_rows
from datamodules.tables.resemblance import Targets

_LONGEST_VECTOR = 128
"""Longer inputs are projected onto this many values before they are compared."""
_LEAST_STORED_VALUES = 16
"""An array with fewer values for each example may hold only labels or other annotations."""
_ROWS_COMPARED = 100
"""The number of stored entries by which two datasets are recognised as holding the same data."""


def group_by_content(examples: Examples) -> Indices:
    """Group the examples that would be copies or near-copies as the rows of a table."""
    vectors, sums, are_classes = [], [], True
    for x, y in examples.one_by_one():
        vectors.append(_vector(x))
        sums.append(float(y.double().nan_to_num().sum()))
        are_classes &= y.ndim == 1 and not y.is_floating_point()
    inputs = np.zeros((len(vectors), max(map(len, vectors))))
    for row, vector in zip(inputs, vectors, strict=True):
        row[: len(vector)] = vector
    columns = [Column(str(place)) for place in range(inputs.shape[1])]
    targets = Targets(np.unique(sums, return_inverse=True)[1], are_classes)
    # Rows that repeat by nature are not copies, but two loaders may still hold the same of them.
    whole_rows = equal_rows(np.column_stack([inputs, sums]))
    return join(
        copied_rows(columns, inputs, targets, None),
        _rows_of_equal_parts(whole_rows, examples.parts),
    )


def _vector(x: Tensor) -> NDArray[np.float32]:
    """Flatten an input. A long one is summed into fewer values, which keeps distances roughly."""
    values: NDArray[np.float32] = np.nan_to_num(x.flatten().float().numpy())
    if len(values) <= _LONGEST_VECTOR:
        return values
    places, signs = _random_projection(len(values))
    return np.bincount(places, signs * values, _LONGEST_VECTOR).astype(np.float32)


@lru_cache(maxsize=8)
def _random_projection(length: int) -> tuple[Indices, Numbers]:
    generator = np.random.default_rng(0)
    return generator.integers(_LONGEST_VECTOR, size=length), generator.choice([-1.0, 1.0], length)


def _rows_of_equal_parts(rows: Indices, parts: Indices) -> Indices:
    """Pair off the examples of two parts that hold the very same rows, equally often."""
    groups = np.arange(len(rows))
    members = [np.flatnonzero(parts == part) for part in PARTS]
    members = [numbers[np.argsort(rows[numbers], kind="stable")] for numbers in members]
    for first, second in combinations(members, 2):
        if np.array_equal(rows[first], rows[second]):
            groups[second] = groups[first]
    return pd.factorize(groups)[0]


def group_by_origin(examples: Examples) -> Indices:
    """Group the examples that have one index in datasets which store the same data.

    Random crops make two views of one image differ, so their inputs alone would not show it.
    """
    stored_by_dataset: dict[int, Hashable] = {}
    labels: dict[Hashable, int] = {}
    origins = []
    for number in range(len(examples.parts)):
        dataset, index = examples.place(number)
        while isinstance(dataset, Subset):
            index = int(dataset.indices[index])
            dataset = dataset.dataset
        if id(dataset) not in stored_by_dataset:
            stored_by_dataset[id(dataset)] = _stored_data(dataset) or id(dataset)
        origins.append(labels.setdefault((stored_by_dataset[id(dataset)], index), len(labels)))
    return np.array(origins)


def _stored_data(dataset: Any) -> tuple[Hashable, ...]:
    """Describe the arrays and lists with an entry for each example, if they hold the inputs."""
    if not isinstance(dataset, Sized):
        return ()
    described: list[Hashable] = []
    holds_inputs = False
    for value in getattr(dataset, "__dict__", {}).values():
        if isinstance(value, np.ndarray | Tensor) and value.shape[:1] == (len(dataset),):
            holds_inputs |= math.prod(value.shape[1:]) >= _LEAST_STORED_VALUES
        elif isinstance(value, list) and len(value) == len(dataset):
            # A list of files may pair each with its label, as that of an ImageFolder does.
            first = value[0][0] if isinstance(value[0], tuple) and value[0] else value[0]
            # Unlike Path.is_file, this does not raise for a text that is too long for a name.
            holds_inputs |= isinstance(first, str | Path) and os.path.isfile(first)  # noqa: PTH113
        else:
            continue
        step = max(1, len(dataset) // _ROWS_COMPARED)
        described.append(tuple(map(_content, value[::step])))
    return (len(dataset), *described) if holds_inputs else ()


def _content(entry: Any) -> Hashable:
    if isinstance(entry, Tensor):
        entry = entry.detach().cpu().double().numpy()
    return hash(entry.tobytes()) if isinstance(entry, np.ndarray) else repr(entry)
