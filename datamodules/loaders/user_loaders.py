"""A user's LightningDataModule as a dataset: its description, and its batches."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.core.columns import Numbers
from datamodules.core.datamodule import TRAIN_ORDER, Batch, DataModule
from datamodules.core.dataset import Dataset
from datamodules.core.descriptions import (
    VOID,
    VOID_LABELS,
    DatasetInfo,
    Input,
    Layout,
    LoaderSettings,
    TaskName,
)
from datamodules.core.errors import InputError
from datamodules.core.limits import check_limit
from datamodules.core.mask_values import are_class_indices
from datamodules.core.names import named
from datamodules.core.scaling import Scaler
from datamodules.core.seeding import Member
from datamodules.core.sources import ModuleSource
from datamodules.core.splits import TEST, Indices
from datamodules.core.test_set import TestSet
from datamodules.core.user_code import Code, blamed
from datamodules.loaders.augmentation import augmentation_digest
from datamodules.loaders.examples import Examples
from datamodules.loaders.overlap import Overlap, find_overlap


@dataclass(frozen=True, eq=False)
class UserLoaders(Dataset):
    code: Code
    arguments: str
    """As JSON."""
    described: DatasetInfo
    input: Input
    targets: np.ndarray[Any, Any]
    """For each example, its target; for a mask or tokens, its number of labels."""
    overlap: Overlap
    augmentation: str
    """The digest of any settings that its random augmentations may read."""
    notes: tuple[str, ...] = ()

    @property
    def info(self) -> DatasetInfo:
        return self.described

    @cached_property
    def examples(self) -> Examples:
        """Each process makes its own, which must be the driver's."""
        examples = Examples(self.code, self.arguments)
        has_same_parts = np.array_equal(examples.parts, self.overlap.parts)
        if has_same_parts:
            examples.keep_only(self.overlap.kept)
        known = self.arguments, self.overlap, self.augmentation
        if not has_same_parts or _survey(examples, *known).info != self.info:
            raise InputError(
                f"{self.code} gives other examples here than when the run began. Its data and its "
                "split must not depend on the process, the machine or an unseeded generator."
            )
        return examples

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "examples"}

    def fingerprint(self) -> str:
        return self.examples.code.digest

    def training_rows(self, seed: int) -> tuple[None, np.ndarray[Any, Any]]:
        return None, self.targets[self.examples.train]

    def datamodule(self, member: Member, loading: LoaderSettings) -> "LoaderDataModule":
        return LoaderDataModule(self, [member], loading)

    def stacked(self, members: Sequence[Member], loading: LoaderSettings) -> DataModule:
        return LoaderStack(self, members, loading)

    def test_set(self, data: "LoaderDataModule") -> TestSet:
        rows, units = self.examples.test, (data.target_scales[0], data.target_centre)
        targets = self.targets[rows] if self.info.task == "regression" else None
        places_in_loader = np.flatnonzero(self.overlap.kept[self.overlap.parts == TEST])
        return TestSet(lambda: data.in_order(rows), places_in_loader, *units, targets)


class LoaderDataModule(DataModule):
    """Inputs go to the network as they are. A regression's targets are standardised."""

    def __init__(
        self, dataset: UserLoaders, members: Sequence[Member], loading: LoaderSettings
    ) -> None:
        super().__init__(dataset.examples.train, dataset.examples.validation, members, loading)
        self.examples, self.input = dataset.examples, dataset.input
        if dataset.info.void:
            self.train_targets = int(dataset.targets[self.train_rows].sum())
        if dataset.info.task == "regression":
            self.target_scaler = Scaler.fit(dataset.targets, self.train_rows[None])

    def train_batches(self, skip: int = 0) -> Iterator[Batch]:
        if self.examples.weights is None:
            return super().train_batches(skip)
        return self._weighted_batches(self.examples.weights, skip)

    def _weighted_batches(self, weights: Numbers, skip: int) -> Iterator[Batch]:
        """Draw with replacement. In a refit, the validation examples have the mean weight."""
        (member,) = self.members
        all_weights = np.append(weights, np.full(len(self.examples.validation), weights.mean()))
        bounds = np.cumsum(all_weights[self.train_rows])
        size = min(self.loading.batch_size, len(self.train_rows))
        for step in itertools.count(skip):
            generator = np.random.default_rng(member.seed_for(f"weighted draws {step}"))
            drawn = np.searchsorted(bounds, bounds[-1] * generator.random(size))
            yield self._step_batch(self.train_rows[None, drawn], TRAIN_ORDER, step)

    def in_order(self, rows: Indices) -> Iterator[Batch]:
        return map(self._scaled, self.examples.in_order(rows))

    def _step_batch(self, rows: Indices, purpose: str, step: int) -> Batch:
        (member,) = self.members
        return self._scaled(self.examples.batch(rows[0], member.seed_for(f"{purpose} {step}")))

    def _scaled(self, batch: Batch) -> Batch:
        x, y = batch
        return x, self.target_scaler(y[None])[0] if self.target_scaler else y


class LoaderStack(LoaderDataModule):
    """With a member axis of length 1."""

    def _scaled(self, batch: Batch) -> Batch:
        x, y = super()._scaled(batch)
        return x[None], y[None]


def load(source: ModuleSource) -> UserLoaders:
    arguments = json.dumps(source.arguments, sort_keys=True)
    examples = Examples(Code.read(source.datamodule), arguments)
    overlap = find_overlap(examples, source.group_copies)
    examples.keep_only(overlap.kept)
    dataset = _survey(examples, arguments, overlap, augmentation_digest(examples, arguments))
    vars(dataset)["examples"] = examples
    return dataset


def _survey(examples: Examples, arguments: str, overlap: Overlap, augmentation: str) -> UserLoaders:
    """One pass over all examples, which checks them and gives their digest."""
    code, parts = examples.code, (examples.train, examples.validation, examples.test)
    digest, targets, labels = hashlib.sha256(code.digest.encode()), [], set[int]()
    with blamed(str(code)):
        first, y = examples.batch([0], 0)
        task = _task(y, first, code)
        void = VOID_LABELS.get(task)
        for x, y in itertools.chain.from_iterable(map(examples.in_order, parts)):
            if (other := _task(y, x, code)) != task:
                raise InputError(
                    f"{code} gives targets for {task} in its first batch, and for {other} in "
                    "another. A collate function or a hook must not mix labels."
                )
            if not (x.isfinite().all() and y.isfinite().all()):
                raise InputError(f"{code} gives an example that holds NaN or infinity.")
            digest.update(x.numpy().tobytes() + y.numpy().tobytes())
            targets.append((y != void).flatten(1).sum(1) if void else y)
            labels.update(() if task == "regression" else y.unique().tolist())
            labels.update(x.unique().tolist() if task == "language" else ())
    if task == "segmentation" and not are_class_indices(labels):
        raise InputError(
            f"The masks of {code} hold {named(list(map(str, sorted(labels))))}, which look like "
            f"grey levels. Number the classes 0, 1, ... and keep {VOID} for void pixels."
        )
    labels -= {void}
    if labels and (min(labels) < 0 or max(labels) < 1):
        raise InputError(
            f"The labels of {code} should be 0, 1, ... with {void or VOID} for void ones."
        )
    check_limit("classes", count := max(labels, default=-1) + 1, code)

    layouts: dict[int, Layout] = {2: "rows", 4: "images"} if first.is_floating_point() else {}
    given = Input(tuple(first.shape[1:]), not first.is_floating_point())
    sizes = len(parts[0]), len(parts[1]), len(parts[2])
    digest.update(repr((arguments, sizes)).encode() + augmentation.encode())
    if examples.weights is not None:
        digest.update(examples.weights.tobytes())
    classes = tuple(map(str, range(count)))
    layout = "tokens" if task == "language" else layouts.get(first.ndim, "other")
    info = DatasetInfo(
        task, digest.hexdigest(), given.shape[0], classes, *sizes, True, layout=layout
    )
    notes = [
        f"{sum(sizes):,} examples of shape {given.shape}, for {task}, split as its loaders are. "
        "The study shuffles them into batches of its own size.",
        *overlap.notes,
    ]
    if examples.weights is not None:
        notes.append("Networks draw their training examples by the weights of its sampler.")
    all_targets = torch.cat(targets).numpy()
    return UserLoaders(
        code, arguments, info, given, all_targets, overlap, augmentation, tuple(notes)
    )


def _task(y: Tensor, x: Tensor, code: Code) -> TaskName:
    if y.ndim == 1 and x.ndim > 1:
        return "regression" if y.is_floating_point() else "classification"
    if y.ndim == 3 and not y.is_floating_point():
        return "segmentation"
    if y.ndim == 2 and y.shape == x.shape and not (y.is_floating_point() or x.is_floating_point()):
        return "language"
    raise InputError(
        f"{code} gives an input of shape {tuple(x.shape[1:])} with a target of shape "
        f"{tuple(y.shape[1:])}. An input needs an axis, and a target is one float, one integer, "
        "a mask of integers, or a token for each of the input's."
    )
