"""Reads from a user's DataLoader which examples it draws, and how often."""

from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    WeightedRandomSampler,
)

from datamodules.core.columns import Numbers
from datamodules.core.errors import InputError
from datamodules.core.limits import LIMITS
from datamodules.core.splits import Indices


class Draws(NamedTuple):
    """The examples of one loader."""

    indices: Indices
    """Their indices in the loader's dataset, in rising order."""
    weights: Numbers | None = None
    """Their relative frequencies of being drawn, or None if all are drawn equally often."""


def training_draws(loader: Any, name: str) -> Draws:
    """Read a training loader, or refuse it if the study cannot draw batches as it does."""
    _check_loader(loader, name)
    if not _iterates_as(loader.batch_sampler, BatchSampler):
        raise InputError(
            f"{name} has the batch sampler {type(loader.batch_sampler).__name__}, which decides "
            "which examples share a batch. The study draws batches of train.batch_size for all "
            "methods alike, so it cannot apply that. Give the loader a `sampler` in its place, "
            "such as a WeightedRandomSampler to balance classes."
        )
    return _read_sampler(loader, name)


def evaluation_draws(loader: Any, name: str) -> Draws:
    """Read a validation or test loader, or refuse it if it counts some examples more often."""
    _check_loader(loader, name)
    draws = _read_sampler(loader, name)
    if draws.weights is not None:
        raise InputError(
            f"The sampler of {name} draws some examples more often than others, but the study's "
            "scores count each example once. Remove the sampler from that loader."
        )
    return draws


def _check_loader(loader: Any, name: str) -> None:
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        raise InputError(f"{name} should return one map-style DataLoader.")
    if loader.batch_sampler is None:
        raise InputError(
            f"{name} has batch_size=None, so its dataset gives whole batches. The study needs a "
            "dataset of single examples, and a loader with a batch size."
        )


def _read_sampler(loader: Any, name: str) -> Draws:
    """Return what the loader draws. An unknown sampler is run for two epochs, which must agree."""
    batches = loader.batch_sampler
    sampler = batches.sampler if _iterates_as(batches, BatchSampler) else batches
    if _iterates_as(sampler, RandomSampler):
        weights = np.ones(len(sampler.data_source))
        indices = np.arange(len(weights))
    elif _iterates_as(sampler, WeightedRandomSampler):
        indices, weights = _read_weights(sampler, name)
    else:
        first, second = (_epoch(sampler, number, sampler is batches, name) for number in (0, 1))
        if not np.array_equal(first, second):
            raise InputError(
                f"The sampler {type(sampler).__name__} of {name} draws other examples in each "
                "epoch, by a rule that the study cannot read. Use a WeightedRandomSampler for "
                "training, and no sampler for validation and testing."
            )
        indices, counts = np.unique(first, return_counts=True)
        weights = counts.astype(np.float64)
    if len(indices) == 0:
        raise InputError(f"{name} has no examples.")
    return Draws(indices, None if np.ptp(weights) == 0 else weights)


def _read_weights(sampler: WeightedRandomSampler, name: str) -> tuple[Indices, Numbers]:
    weights = sampler.weights.numpy()
    if not (np.isfinite(weights).all() and (weights >= 0).all()):
        raise InputError(f"The sampling weights of {name} should be finite and not negative.")
    indices = np.flatnonzero(weights)
    weights = weights[indices]
    if sampler.replacement:
        return indices, weights
    if sampler.num_samples < len(indices) and np.ptp(weights) > 0:
        raise InputError(
            f"{name} has a WeightedRandomSampler with replacement=False, which the study cannot "
            "apply, since it does not train in epochs. Set replacement=True."
        )
    # Without replacement, weights only order an epoch that holds every example.
    return indices, np.ones(len(indices))


def _epoch(sampler: Any, number: int, gives_batches: bool, name: str) -> Indices:
    """Return the sorted indices that the sampler draws in one epoch."""
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(number)
    stream = chain.from_iterable(sampler) if gives_batches else sampler
    indices = np.fromiter(islice(stream, LIMITS["rows"] + 1), np.int64)
    if len(indices) > LIMITS["rows"]:
        raise InputError(f"The sampler of {name} does not end after {LIMITS['rows']:,} examples.")
    return np.sort(indices)


def _iterates_as(sampler: object, kind: Any) -> bool:
    """Return whether the sampler is of this class, or of a subclass that draws in the same way."""
    return getattr(type(sampler), "__iter__", None) is kind.__iter__
