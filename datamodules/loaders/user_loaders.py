"""A user's LightningDataModule as a dataset: its description, and its batches for a stack."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.core.datamodule import Batch, StackDataModule, evenly_spaced
from datamodules.core.dataset import (
    VOID,
    Dataset,
    DatasetInfo,
    Input,
    Layout,
    LoaderSettings,
    TaskName,
)
from datamodules.core.errors import InputError
from datamodules.core.limits import check_limit
from datamodules.core.seeding import Member
from datamodules.core.sources import ModuleSource
from datamodules.core.splits import Indices
from datamodules.core.user_code import Code, blamed
from datamodules.loaders.examples import Examples
from datamodules.tables.encoding import Scaler


@dataclass(frozen=True, eq=False)
class UserLoaders(Dataset):
    code: Code
    arguments: str
    """As JSON."""
    described: DatasetInfo
    input: Input
    targets: np.ndarray[Any, Any]
    """For each example, its target; for a mask, its number of labelled pixels."""
    notes: tuple[str, ...] = ()

    @property
    def info(self) -> DatasetInfo:
        return self.described

    @cached_property
    def examples(self) -> Examples:
        """Each process makes its own, which must be the driver's."""
        examples = Examples(self.code, self.arguments)
        if _survey(examples, self.arguments).info != self.info:
            raise InputError(
                f"{self.code} gives other examples here than when the run began. Its data and its "
                "split must not depend on the process, the machine or an unseeded generator."
            )
        return examples

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "examples"}

    def fingerprint(self) -> str:
        return self.examples.code.digest

    def datamodule(self, members: Sequence[Member], loading: LoaderSettings) -> StackDataModule:
        return LoaderDataModule(self, members, loading)


class LoaderDataModule(StackDataModule):
    """Inputs go to the network as they are. A regression's targets are standardised."""

    def __init__(
        self, own: UserLoaders, members: Sequence[Member], loading: LoaderSettings
    ) -> None:
        super().__init__(members, loading)
        self.own, self.input = own.examples, own.input
        self.train_rows = self.own.train
        if loading.refit:
            self.train_rows = np.hstack([self.train_rows, self.own.validation])
        self.train_targets = len(self.train_rows)
        if own.info.task == "segmentation":
            self.train_targets = int(own.targets[self.train_rows].sum())
        if own.info.task == "regression":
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


def load(source: ModuleSource) -> UserLoaders:
    arguments = json.dumps(source.arguments, sort_keys=True)
    examples = Examples(Code.read(source.datamodule), arguments)
    own = _survey(examples, arguments)
    vars(own)["examples"] = examples
    return own


def _survey(examples: Examples, arguments: str) -> UserLoaders:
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
    info = DatasetInfo(
        task, digest.hexdigest(), given.shape[0], classes, *sizes, True, layout=layout
    )
    note = f"{sum(sizes):,} examples of shape {given.shape}, for {task}, split as its loaders are."
    return UserLoaders(code, arguments, info, given, torch.cat(targets).numpy(), (note,))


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
