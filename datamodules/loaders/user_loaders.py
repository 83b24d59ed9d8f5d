"""Loads a user's LightningDataModule as a dataset."""

import hashlib
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.core.datamodule import DataModule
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
from datamodules.core.seeding import Member
from datamodules.core.sources import ModuleSource
from datamodules.core.splits import TEST
from datamodules.core.test_set import TestSet
from datamodules.core.user_code import Code, reporting_user_errors
from datamodules.loaders.augmentation import augmentation_digest
from datamodules.loaders.datamodule import LoaderDataModule, LoaderStack
from datamodules.loaders.examples import Examples
from datamodules.loaders.overlap import Overlap, find_overlap


@dataclass(frozen=True, eq=False)
class UserLoaders(Dataset):
    """A user's LightningDataModule as a dataset, which keeps the split of its three loaders."""

    code: Code
    arguments: str
    """The datamodule's keyword arguments, as JSON."""
    described: DatasetInfo
    input: Input
    targets: np.ndarray[Any, Any]
    """Each example's target, or the number of labels in its mask or tokens."""
    overlap: Overlap
    augmentation: str
    """The digest of any settings that its random augmentations may read."""
    notes: tuple[str, ...] = ()

    @property
    def info(self) -> DatasetInfo:
        return self.described

    @cached_property
    def examples(self) -> Examples:
        """The examples. Each process builds its own, which must match those that were planned."""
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

    def datamodule(self, member: Member, loading: LoaderSettings) -> LoaderDataModule:
        return LoaderDataModule(
            self.examples, self.info, self.input, self.targets, [member], loading
        )

    def stacked(self, members: Sequence[Member], loading: LoaderSettings) -> DataModule:
        return LoaderStack(self.examples, self.info, self.input, self.targets, members, loading)

    def test_set(self, data: LoaderDataModule) -> TestSet:
        rows = self.examples.test
        return TestSet(
            batches=lambda: data.in_order(rows),
            rows=np.flatnonzero(self.overlap.kept[self.overlap.parts == TEST]),
            target_scale=data.target_scales[0],
            target_centre=data.target_centre,
            targets=self.targets[rows] if self.info.task == "regression" else None,
        )


def load(source: ModuleSource) -> UserLoaders:
    """Run a user's datamodule, check its examples, and leave out those that two parts share."""
    arguments = json.dumps(source.arguments, sort_keys=True)
    examples = Examples(Code.read(source.datamodule), arguments)
    overlap = find_overlap(examples, source.group_copies)
    examples.keep_only(overlap.kept)
    dataset = _survey(examples, arguments, overlap, augmentation_digest(examples, arguments))
    vars(dataset)["examples"] = examples  # Fills the cached property.
    return dataset


def _survey(examples: Examples, arguments: str, overlap: Overlap, augmentation: str) -> UserLoaders:
    """Read all examples once, to check them and to compute the dataset's description and digest."""
    code, parts = examples.code, (examples.train, examples.validation, examples.test)
    digest, targets, labels = hashlib.sha256(code.digest.encode()), [], set[int]()
    with reporting_user_errors(str(code)):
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
            if task != "regression":
                labels.update(y.unique().tolist())
            if task == "language":
                labels.update(x.unique().tolist())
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
    class_count = max(labels, default=-1) + 1
    check_limit("classes", class_count, code)

    example_input = Input(tuple(first.shape[1:]), not first.is_floating_point())
    sizes = len(parts[0]), len(parts[1]), len(parts[2])
    digest.update(repr((arguments, sizes)).encode() + augmentation.encode())
    if examples.weights is not None:
        digest.update(examples.weights.tobytes())
    info = DatasetInfo(
        task=task,
        digest=digest.hexdigest(),
        inputs=example_input.shape[0],
        classes=tuple(map(str, range(class_count))),
        train_rows=sizes[0],
        validation_rows=sizes[1],
        test_rows=sizes[2],
        fixed_split=True,
        layout=_layout(first, task),
    )
    notes = [
        f"{sum(sizes):,} examples of shape {example_input.shape}, for {task}, split as its loaders "
        "are. The study shuffles them into batches of its own size.",
        *overlap.notes,
    ]
    if examples.weights is not None:
        notes.append("Networks draw their training examples by the weights of its sampler.")
    all_targets = torch.cat(targets).numpy()
    return UserLoaders(
        code, arguments, info, example_input, all_targets, overlap, augmentation, tuple(notes)
    )


def _layout(x: Tensor, task: TaskName) -> Layout:
    """Return the form of the examples in this batch of inputs."""
    if task == "language":
        return "tokens"
    if x.is_floating_point() and x.ndim == 2:
        return "rows"
    if x.is_floating_point() and x.ndim == 4:
        return "images"
    return "other"


def _task(y: Tensor, x: Tensor, code: Code) -> TaskName:
    """Return the task that a batch's targets `y` and inputs `x` imply."""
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
