"""Reads a user's batches and loaders: which part is the target, and how many targets there are."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DistributedSampler, RandomSampler, WeightedRandomSampler

from datamodules.core.descriptions import IGNORED, VOID
from study.dropout.calling import call, keywords

_TARGET_KEYS = ("labels", "label", "targets", "target", "y")


def targets_of(batch: Any) -> Any:
    """A tuple's last part, or a dict's entry under one of the usual names. Otherwise None."""
    if isinstance(batch, Mapping):
        return next((batch[key] for key in _TARGET_KEYS if key in batch), None)
    last = batch[-1] if isinstance(batch, tuple | list) else None
    return targets_of(last) if isinstance(last, Mapping) else last


def forward(module: nn.Module, batch: Any) -> Any:
    if not isinstance(batch, Mapping):
        return call(module, batch[0] if len(batch) <= 2 else tuple(batch[:-1]))
    # transformers takes `labels`, and an encoder-decoder needs them.
    inputs = {key: value for key, value in batch.items() if key not in _TARGET_KEYS[1:]}
    if keywords(module, inputs):
        return call(module, inputs)
    rest = [v for key, v in inputs.items() if key != "labels" and isinstance(v, Tensor)]
    whole = len(rest) != 1 or "batch" in inspect.signature(module.forward).parameters
    return module(batch if whole else rest[0])


def are_shares(y: Tensor) -> bool:
    """Whether axis 1 holds a distribution over classes, as one-hot or smoothed targets do."""
    if y.ndim < 2 or y.shape[1] < 2:
        return False
    return bool((y >= 0).all()) and torch.allclose(y.sum(1).float(), torch.ones(()), atol=0.01)


def targets_per_row(y: Any) -> float:
    if not isinstance(y, Tensor) or y.ndim == 0:
        return 1.0
    if are_shares(y):
        return y[0].numel() / y.shape[1]
    if y.is_floating_point():
        return y[0].numel()
    unlabelled = (y == IGNORED) | ((y == VOID) & (y.ndim > 2))
    return max(1, int((~unlabelled).sum())) / len(y)


def rows_of(loader: Any) -> int:
    """The distinct examples that a loader draws, in all processes together."""
    try:
        rows = len(loader.dataset)
    except (AttributeError, TypeError):
        raise ValueError("The training set has no length. Give targets=N.") from None
    sampler = getattr(loader.batch_sampler, "sampler", None)
    if isinstance(sampler, DistributedSampler):
        return min(rows, len(sampler.dataset))  # type: ignore[arg-type]
    draws_any = isinstance(sampler, RandomSampler | WeightedRandomSampler)
    return rows if draws_any or not hasattr(sampler, "__len__") else min(rows, len(sampler))  # type: ignore[arg-type]
