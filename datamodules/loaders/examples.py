"""The examples of a user's LightningDataModule.

Its loaders say which examples there are and how they are collated. The study draws the batches
itself, so that all methods see the same ones, with the same random augmentations.
"""

import json
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    Subset,
    WeightedRandomSampler,
)

from datamodules.core.datamodule import Batch
from datamodules.core.errors import InputError
from datamodules.core.splits import Indices
from datamodules.core.user_code import Code, blamed

_VALUES_PER_BATCH = 300_000
_LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")


class Examples:
    """The three loaders' examples, numbered through."""

    def __init__(self, code: Code, arguments: str) -> None:
        self.code = code
        with _seeded(0), blamed(str(code)):  # Seeded, since `setup` may split at random.
            module = code.load()(**json.loads(arguments))
            module.prepare_data()
            for stage in ("fit", "test"):
                module.setup(stage)
            loaders = [getattr(module, name)() for name in _LOADERS]
            parts = [self._places_of(*pair) for pair in zip(_LOADERS, loaders, strict=True)]
        keys = [set(map(_identity, part)) for part in parts]
        if keys[2] & (keys[0] | keys[1]):
            raise InputError(f"The test loader of {code} shares examples with another loader.")
        self.shared = len(keys[0] & keys[1])
        """Validation examples that also train."""
        self._collates = [loader.collate_fn for loader in loaders]
        self._places = [place for part in parts for place in part]
        ends = np.cumsum([len(part) for part in parts[:2]])
        self.train, self.validation, self.test = np.split(np.arange(len(self._places)), ends)
        self.batch_size = max(1, min(256, _VALUES_PER_BATCH // self.batch([0], 0)[0].numel()))

    def batch(self, numbers: Sequence[int] | Indices, seed: int) -> Batch:
        part = sum(min(numbers) >= rows[0] for rows in (self.validation, self.test))
        with _seeded(seed):
            places = (self._places[number] for number in numbers)
            batch = self._collates[part]([dataset[index] for dataset, index in places])
        if not (isinstance(batch, Sequence) and [isinstance(t, Tensor) for t in batch] == [1, 1]):
            raise InputError(f"The batches of {self.code} should be two tensors, (x, y).")
        x, y = batch
        x = x.to(torch.get_default_dtype()) if x.is_floating_point() else x.long()
        y = y.squeeze(1) if y.ndim > 1 else y
        return x, y.double() if y.is_floating_point() else y.long()

    def in_order(self, numbers: Sequence[int] | Indices) -> Iterator[Batch]:
        for first in range(0, len(numbers), self.batch_size):
            yield self.batch(numbers[first : first + self.batch_size], first)

    def _places_of(self, name: str, loader: Any) -> list[tuple[Any, int]]:
        if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
            raise InputError(f"{name} of {self.code} should return one map-style DataLoader.")
        batches: Any = loader.batch_sampler
        sampler = batches.sampler if type(batches) is BatchSampler else chain.from_iterable(batches)
        if isinstance(sampler, WeightedRandomSampler):  # One draw would miss many examples.
            sampler = sampler.weights.nonzero().flatten()
        elif isinstance(sampler, RandomSampler):
            sampler = range(len(sampler.data_source))
        if not (indices := sorted(set(map(int, sampler)))):
            raise InputError(f"{name} of {self.code} has no examples.")
        return [(loader.dataset, index) for index in indices]


def _identity(place: tuple[Any, int]) -> tuple[int, int]:
    dataset, index = place
    while isinstance(dataset, Subset):
        index = int(dataset.indices[index])
        dataset = dataset.dataset
    return id(dataset), index


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """The three global generators that augmentations draw from."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
