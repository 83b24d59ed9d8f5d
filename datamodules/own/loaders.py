"""A user's LightningDataModule as a dataset.

Its loaders say which examples there are and how they are collated. The study draws the batches
itself, so that all methods see the same ones, with the same random augmentations.
"""

import hashlib
import json
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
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

from datamodules.base import VOID, Dataset, Facts, Input, Layout, Loading, TaskName
from datamodules.code import Code, blamed
from datamodules.encoding import Scaler
from datamodules.errors import InputError
from datamodules.limits import check_limit
from datamodules.seeding import Member
from datamodules.sources import ModuleSource
from datamodules.splits import Indices
from datamodules.stacked import Batch, StackDataModule, evenly_spaced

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
        self._collates = [loader.collate_fn for loader in loaders]
        self._places = [place for part in parts for place in part]
        ends = np.cumsum([len(part) for part in parts[:2]])
        self.train, self.validation, self.test = np.split(np.arange(len(self._places)), ends)
        self.batch_size = max(1, min(256, _VALUES_PER_BATCH // self.batch([0], 0)[0].numel()))

    def batch(self, numbers: Sequence[int] | Indices, seed: int) -> Batch:
        part = sum(min(numbers) >= own[0] for own in (self.validation, self.test))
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


@dataclass(frozen=True, eq=False)
class OwnModule(Dataset):
    code: Code
    arguments: str
    """As JSON."""
    described: Facts
    input: Input
    targets: np.ndarray[Any, Any]
    """For each example, its target; for a mask, its number of labelled pixels."""
    notes: tuple[str, ...] = ()

    @property
    def facts(self) -> Facts:
        return self.described

    @cached_property
    def examples(self) -> Examples:
        """Each process makes its own, which must be the driver's."""
        examples = Examples(self.code, self.arguments)
        if _survey(examples, self.arguments).facts != self.facts:
            raise InputError(
                f"{self.code} gives other examples here than when the run began. Its data and its "
                "split must not depend on the process, the machine or an unseeded generator."
            )
        return examples

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "examples"}

    def fingerprint(self) -> str:
        return self.examples.code.digest

    def datamodule(self, members: Sequence[Member], loading: Loading) -> StackDataModule:
        return OwnDataModule(self, members, loading)


class OwnDataModule(StackDataModule):
    """Inputs go to the network as they are. A regression's targets are standardised."""

    def __init__(self, own: OwnModule, members: Sequence[Member], loading: Loading) -> None:
        super().__init__(members, loading)
        self.own, self.input = own.examples, own.input
        self.train_rows = self.own.train
        if loading.refit:
            self.train_rows = np.hstack([self.train_rows, self.own.validation])
        self.train_targets = len(self.train_rows)
        if own.facts.task == "segmentation":
            self.train_targets = int(own.targets[self.train_rows].sum())
        if own.facts.task == "regression":
            self.target_scaler = Scaler.fit(own.targets, self.train_rows[None])

    def train_batches(self, skip: int = 0) -> Iterator[Batch]:
        return self._drawn(self.train_rows, self.loading.batch_size, "order", skip)

    def heldout_batches(self, size: int, skip: int = 0) -> Iterator[Batch]:
        return self._drawn(self.own.validation, size, "heldout order", skip)

    def val_dataloader(self) -> Iterator[Batch]:
        rows = evenly_spaced(self.own.validation, self.loading.validation_rows)
        return map(self._stacked, self.own.in_order(rows))

    def test_dataloader(self) -> Iterator[Batch]:
        return map(self._stacked, self.own.in_order(self.own.test))

    def _drawn(self, rows: Indices, size: int, purpose: str, skip: int) -> Iterator[Batch]:
        (member,) = self.members
        for step, (own,) in islice(enumerate(self.shuffled(rows[None], size, purpose)), skip, None):
            yield self._stacked(self.own.batch(own, member.seed_for(f"{purpose} {step}")))

    def _stacked(self, batch: Batch) -> Batch:
        x, y = batch[0][None], batch[1][None]
        return x, self.target_scaler(y) if self.target_scaler else y


def load(source: ModuleSource) -> OwnModule:
    arguments = json.dumps(source.arguments, sort_keys=True)
    examples = Examples(Code.read(source.datamodule), arguments)
    own = _survey(examples, arguments)
    vars(own)["examples"] = examples
    return own


def _survey(examples: Examples, arguments: str) -> OwnModule:
    """One pass over all examples, which checks them and gives their digest."""
    code, parts = examples.code, (examples.train, examples.validation, examples.test)
    digest, targets, labels = hashlib.sha256(code.digest.encode()), [], set[int]()
    with blamed(str(code)):
        first, y = examples.batch([0], 0)
        task = _task(y, first, code)
        for x, y in chain.from_iterable(map(examples.in_order, parts)):
            if not (x.isfinite().all() and y.isfinite().all()):
                raise InputError(f"{code} gives an example that holds NaN or infinity.")
            digest.update(x.numpy().tobytes() + y.numpy().tobytes())
            targets.append((y != VOID).flatten(1).sum(1) if task == "segmentation" else y)
            labels.update(() if task == "regression" else y.unique().tolist())
    labels -= {VOID} if task == "segmentation" else set()
    if labels and (min(labels) < 0 or max(labels) < 1):
        raise InputError(f"The labels of {code} should be 0, 1, ... with {VOID} for void pixels.")
    check_limit("classes", count := max(labels, default=-1) + 1, code)

    layouts: dict[int, Layout] = {2: "rows", 4: "images"} if first.is_floating_point() else {}
    given = Input(tuple(first.shape[1:]), not first.is_floating_point())
    sizes = len(parts[0]), len(parts[1]), len(parts[2])
    digest.update(repr((arguments, sizes)).encode())
    classes = tuple(map(str, range(count)))
    layout = layouts.get(first.ndim, "other")
    facts = Facts(task, digest.hexdigest(), given.shape[0], classes, *sizes, True, layout=layout)
    note = f"{sum(sizes):,} examples of shape {given.shape}, for {task}, split as its loaders are."
    return OwnModule(code, arguments, facts, given, torch.cat(targets).numpy(), (note,))


def _task(y: Tensor, x: Tensor, code: Code) -> TaskName:
    if y.ndim == 1 and x.ndim > 1:
        return "regression" if y.is_floating_point() else "classification"
    if y.ndim == 3 and not y.is_floating_point():
        return "segmentation"
    raise InputError(
        f"{code} gives an input of shape {tuple(x.shape[1:])} with a target of shape "
        f"{tuple(y.shape[1:])}. An input needs an axis, and a target is one float, one integer, or "
        "a mask of integers."
    )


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
