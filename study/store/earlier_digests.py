"""The digests that formats 1 and 2 gave to data and to pretrained models.

They hashed the `repr` of dataclasses, which is spelled out here so that those classes can change.
Something has an earlier digest only if these formats could describe all of it, and their results
for it are right. Whatever is not named here has the same digest in all formats.
"""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from datamodules.core.columns import Column
from datamodules.core.dataset import Dataset
from datamodules.core.digests import describe, fingerprint
from datamodules.core.splits import Assigned, Fixed, Gaps, Resampled, Rule, Stratified
from datamodules.images.image_set import ImageSet
from datamodules.tables.table import Table
from datamodules.text.texts import Texts
from study.core.specs import Setup

_KNOWN_FIELDS = {
    "Table": {"features", "targets", "classes", "split", "pixel_max", "outliers", "named_columns"},
    "Texts": {"texts", "targets", "classes", "split", "columns"},
    "ImageFolder": {"files", "classes", "labels", "train", "validation", "window"},
    "Masks": {"legend", "follow_orientation"},
    "Legend": {"classes", "void", "colours"},
    "Column": {"name", "kind", "levels", "gaps"},
    "Resampled": {"published"},
    "Fixed": {"validation", "test"},
    "Stratified": {"labels"},
    "Assigned": {"labels"},
    "Gaps": {"labels"},
    "Pretrained": {"weights", "tokenizer", "processor", "inputs_are_ready", "pooling"},
    "Tokenizer": {"description", "longest", "has_token_types", "in_windows"},
}
"""By type, the fields that the functions below account for. Splits by groups have changed."""


class _Verbatim(str):
    """Text that stands in a `repr` without quotes."""

    def __repr__(self) -> str:
        return str(self)


def earlier_data_digest(dataset: Dataset) -> str | None:
    """Return the dataset's digest in formats 1 and 2, if it had another one there."""
    content: tuple[object, ...]
    if isinstance(dataset, Table) and _is_known(described := dataset.description):
        arrays = [fingerprint(dataset.features), described["targets"]]
        if described["outliers"]:
            arrays.append(described["outliers"])
        columns = tuple(map(_column, dataset.columns))
        content = dataset.classes, _split(dataset.split), dataset.pixel_max, columns, *arrays
    elif isinstance(dataset, Texts) and _is_known(dataset.description):
        names = [column.name for column in dataset.columns]
        split = _split(dataset.split)
        content = dataset.texts, dataset.targets.tolist(), dataset.classes, split, *names
    elif isinstance(dataset, ImageSet) and dataset.description and _is_known(dataset.description):
        described = dataset.description
        counts, window = (described["train"], described["validation"]), described["window"] or ()
        content = (
            described["files"],
            dataset.classes,
            _labels(described["labels"]),
            *counts,
            *window,
        )
    else:
        return None
    return _digest(content)


def earlier_model_digest(setup: Setup) -> str | None:
    """Return the digest of a pretrained model in format 2, if its results from then are right.

    That format stretched and pooled images wrongly, knew no pairs of texts, and cut long texts.
    """
    dataset, network = setup.dataset, setup.network
    pretrained = network.code.pretrained
    if not (pretrained and pretrained.tokenizer and network.tokenizer):
        return None
    if not (isinstance(dataset, Texts) and _is_known(describe(pretrained))):
        return None
    reads_windows = network.tokenizer.in_windows and dataset.tokens(network.loading()).too_long
    if reads_windows or len(dataset.columns) > 1:
        return None
    text, longest = pretrained.tokenizer.description, pretrained.tokenizer.longest
    tokenizer = _Verbatim(f"Tokenizer(description={text!r}, longest={longest!r})")
    return _digest((pretrained.weights, tokenizer, None))[:16]


def _is_known(description: Any) -> bool:
    """Return whether the earlier formats knew every field in this description."""
    parts: Iterable[Any] = ()
    if isinstance(description, dict):
        if description.keys() - {"type"} != _KNOWN_FIELDS.get(description["type"]):
            return False
        parts = description.values()
    elif isinstance(description, list):
        parts = description
    return all(_is_known(part) for part in parts if isinstance(part, dict | list))


def _column(column: Column) -> _Verbatim:
    return _Verbatim(
        f"Column(name={column.name!r}, kind={column.kind!r}, levels={column.levels!r}, "
        f"gaps={column.gaps!r})"
    )


def _split(rule: Rule) -> _Verbatim:
    if isinstance(rule, Resampled):
        return _Verbatim(f"Resampled(published={rule.published!r})")
    if isinstance(rule, Fixed):
        return _Verbatim(f"Fixed(validation={rule.validation!r}, test={rule.test!r})")
    assert isinstance(rule, Stratified | Assigned | Gaps)
    labels = hashlib.sha256(np.ascontiguousarray(rule.labels, np.int64).data).hexdigest()
    return _Verbatim(f"{type(rule).__name__}({labels})")


def _labels(labels: Any) -> str:
    if isinstance(labels, list):
        return repr(labels)
    classes, void, colours = (labels["legend"][name] for name in ("classes", "void", "colours"))
    legend = f"Legend(classes={tuple(classes)!r}, void={void!r}, colours={colours!r})"
    return f"{legend} turned" if labels["follow_orientation"] else legend


def _digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()
