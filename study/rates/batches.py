"""Reads a user's batches: which parts are the inputs, and which the targets."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from study.dropout.calling import call, keywords

IGNORED = -100
"""The label of a token or row that does not count, as in torch's losses."""
VOID = 255
"""The usual label of a pixel that does not count, in a segmentation mask."""

_TARGET_KEYS = ("labels", "label", "targets", "target", "y")


def targets_of(batch: Any) -> Any:
    """Return a tuple's last part, or a dict's entry under one of the usual names, or else None."""
    if isinstance(batch, Mapping):
        return next((batch[key] for key in _TARGET_KEYS if key in batch), None)
    last = batch[-1] if isinstance(batch, tuple | list) else None
    return targets_of(last) if isinstance(last, Mapping) else last


def call_on_batch(module: nn.Module, batch: Any) -> Any:
    """Call the module on all of the batch but its targets."""
    if isinstance(batch, Mapping):
        return _call_on_dict(module, batch)
    if isinstance(batch, tuple | list):
        return call(module, batch[0] if len(batch) <= 2 else tuple(batch[:-1]))
    return module(batch)


def _call_on_dict(module: nn.Module, batch: Mapping[str, Any]) -> Any:
    """Pass the batch as keywords if `forward` takes them, or else as its one input, or whole."""
    # `labels` stays in, since transformers takes them and an encoder-decoder needs them.
    inputs = {
        key: value for key, value in batch.items() if key == "labels" or key not in _TARGET_KEYS
    }
    if keywords(module, inputs):
        return call(module, inputs)
    tensors = [
        value for key, value in inputs.items() if key != "labels" and isinstance(value, Tensor)
    ]
    if len(tensors) == 1 and "batch" not in inspect.signature(module.forward).parameters:
        return module(tensors[0])
    return module(batch)


def is_soft_labels(y: Tensor) -> bool:
    """Return whether axis 1 is a distribution over classes, as in one-hot or smoothed targets."""
    if y.ndim < 2 or y.shape[1] < 2:
        return False
    return bool((y >= 0).all()) and torch.allclose(y.sum(1).float(), torch.ones(()), atol=0.01)


def map_tensors(function: Callable[..., Tensor], first: Any, *others: Any) -> Any:
    """Apply `function` to the matching tensors of nested tuples, lists, dicts and dataclasses."""
    if isinstance(first, Tensor):
        return function(first, *others)
    if isinstance(first, Mapping):
        return {
            key: map_tensors(function, value, *(other[key] for other in others))
            for key, value in first.items()
        }
    if dataclasses.is_dataclass(first):
        result = copy.copy(first)
        for field in dataclasses.fields(first):
            values = [getattr(each, field.name) for each in (first, *others)]
            object.__setattr__(result, field.name, map_tensors(function, *values))
        return result
    if isinstance(first, tuple | list):
        parts = [map_tensors(function, *each) for each in zip(first, *others, strict=True)]
        return getattr(first, "_make", type(first))(parts)
    return first


def moved_to(device: torch.device, batch: Any) -> Any:
    """Move a batch, or its tensors. Graphs and tokenized texts know how to move themselves."""
    if hasattr(batch, "to"):
        return batch.to(device)
    return map_tensors(lambda tensor: tensor.to(device), batch)
