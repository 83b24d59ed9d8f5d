"""Finds the examples that must stay on one side of a split.

A grouping gives each example a label, and examples with equal labels belong together. Rows, texts
and images are all compared as vectors, so one search for copies serves them all.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from datamodules.core.near_copies import close_pairs, near_pairs
from datamodules.core.splits import Indices


def find_copies(vectors: NDArray[Any], tolerance: float | None = None) -> Indices:
    """Group the vectors, shaped (examples, dimensions), that are equal or nearly equal.

    The labels count from 0 in order of appearance, so without copies they are 0, 1, 2 and so on.
    Give a `tolerance` if it is known how far copying moves a vector, as it is for images.
    """
    equal = equal_rows(vectors)
    distinct = vectors[first_rows(equal)] if has_groups(equal) else vectors
    if tolerance is None:
        return find_near_copies(distinct, vectors.shape[1])[equal]
    close = _components(len(distinct), *close_pairs(distinct, tolerance))
    # The number of dimensions only serves to find isolated copies, which `close` already holds.
    return join(close, find_near_copies(distinct, dimensions=0))[equal]


def find_near_copies(distinct: NDArray[Any], dimensions: int) -> Indices:
    """Group the near-copies among distinct vectors with `dimensions` continuous coordinates."""
    return _components(len(distinct), *near_pairs(distinct, dimensions))


def equal_rows(values: NDArray[Any]) -> Indices:
    """Group the rows of a matrix that are exactly equal. NaN equals NaN."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(values, copy=False), index=False)
    return pd.factorize(hashes)[0].astype(np.int64)


def join(*groupings: Indices) -> Indices:
    """Group the examples that any of the groupings links, directly or through other examples."""
    if len(groupings) == 1:
        return groupings[0]
    rows = np.arange(len(groupings[0]))
    leaders = np.concatenate([first_rows(labels)[labels] for labels in groupings])
    return _components(len(rows), np.tile(rows, len(groupings)), leaders)


def ungrouped(labels: Indices, rows: NDArray[np.bool_]) -> Indices:
    """Return the grouping with each of the marked rows in a group of its own."""
    if not has_groups(labels):
        return labels
    own_labels = len(labels) + np.arange(len(labels))
    return pd.factorize(np.where(rows, own_labels, labels))[0].astype(np.int64)


def has_groups(labels: Indices) -> bool:
    """Return whether any two examples share a label."""
    return bool(np.bincount(labels).max() > 1)


def grouped_rows(labels: Indices) -> NDArray[np.bool_]:
    """Return, for each example, whether another has the same label."""
    shared: NDArray[np.bool_] = np.bincount(labels)[labels] > 1
    return shared


def first_rows(labels: Indices) -> Indices:
    """Return, for each label, the first example that has it."""
    first = np.full(labels.max() + 1, len(labels))
    np.minimum.at(first, labels, np.arange(len(labels)))
    return first


def _components(count: int, sources: Indices, targets: Indices) -> Indices:
    """Label `count` examples by their connected component, given the links between them."""
    if len(sources) == 0:
        return np.arange(count)
    links = coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(count, count))
    _, labels = connected_components(links, directed=False)
    return np.asarray(pd.factorize(labels)[0], np.int64)
