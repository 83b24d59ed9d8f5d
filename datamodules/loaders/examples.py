"""The examples of a user's LightningDataModule.

Its loaders say which examples there are, how often each is drawn and how they are collated, and
its hooks may change the batches. The study draws the batches itself, so that all methods see the
same ones, with the same random augmentations.
"""

import json
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.core.columns import Numbers
from datamodules.core.datamodule import Batch
from datamodules.core.errors import InputError
from datamodules.core.names import counted
from datamodules.core.splits import PARTS, TEST, TRAIN, VALIDATION, Indices
from datamodules.core.user_code import Code, reporting_user_errors
from datamodules.loaders.hooks import Stage, apply_batch_hooks
from datamodules.loaders.samplers import evaluation_draws, training_draws

_VALUES_PER_BATCH = 300_000
"""The number of input values in a batch for validation or testing, which bounds the memory."""
_LARGEST_BATCH = 256
_LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")
_STAGES: tuple[Stage, ...] = ("training", "validating", "testing")


class Examples:
    """The examples of a datamodule's training, validation and test loaders, numbered in order.

    Args:
        code: The datamodule's class, or a function that returns one.
        arguments: Its keyword arguments, as JSON.
    """

    def __init__(self, code: Code, arguments: str) -> None:
        self.code = code
        with (
            _seeded(0),
            reporting_user_errors(str(code)),
        ):  # Seeded, since `setup` may split at random.
            self._module = code.load()(**json.loads(arguments))
            self._module.prepare_data()
            for stage in ("fit", "test"):
                self._module.setup(stage)
            self._loaders = [getattr(self._module, name)() for name in _LOADERS]
            draws = [training_draws(self._loaders[0], f"{_LOADERS[0]} of {code}")]
            for name, loader in zip(_LOADERS[1:], self._loaders[1:], strict=True):
                draws.append(evaluation_draws(loader, f"{name} of {code}"))
            self.parts: Indices = np.repeat(PARTS, [len(each.indices) for each in draws])
            """Each example's part: `TRAIN`, `VALIDATION` or `TEST`."""
            self._indices = np.concatenate([each.indices for each in draws])
            self.weights: Numbers | None = draws[0].weights
            """The sampling weight of each training example, or None if all are equal."""
            inputs, _ = self.batch([0], 0)
        self.batch_size = max(1, min(_LARGEST_BATCH, _VALUES_PER_BATCH // inputs.numel()))

    @property
    def train(self) -> Indices:
        return np.flatnonzero(self.parts == TRAIN)

    @property
    def validation(self) -> Indices:
        return np.flatnonzero(self.parts == VALIDATION)

    @property
    def test(self) -> Indices:
        return np.flatnonzero(self.parts == TEST)

    def keep_only(self, kept: NDArray[np.bool_]) -> None:
        """Forget the examples that are not marked, and number the others anew."""
        if self.weights is not None:
            self.weights = self.weights[kept[self.train]]
        self.parts, self._indices = self.parts[kept], self._indices[kept]

    def place(self, number: int) -> tuple[Any, int]:
        """Return the user's dataset that holds this example, and its index there."""
        return self._loaders[self.parts[number]].dataset, int(self._indices[number])

    def batch(self, numbers: Sequence[int] | Indices, seed: int) -> Batch:
        """Return these examples as a batch, with augmentations that follow from `seed`.

        A batch that mixes parts, as in a refit, is treated as a training batch.
        """
        part = int(self.parts[min(numbers)])
        with _seeded(seed):
            return self._collated(numbers, part, _STAGES[part])

    def are_augmented(self) -> bool:
        """Return whether making a training batch draws random numbers."""
        with _seeded(0):
            untouched = _next_draws()
        with _seeded(0):
            self._collated(self.train[: self.batch_size], TRAIN, "training")
            return _next_draws() != untouched

    def in_order(self, numbers: Sequence[int] | Indices) -> Iterator[Batch]:
        """Yield batches that hold each of these examples once."""
        for first in range(0, len(numbers), self.batch_size):
            yield self.batch(numbers[first : first + self.batch_size], first)

    def one_by_one(self) -> Iterator[Batch]:
        """Yield each example alone, with the hooks as in a test, so as to compare the parts."""
        with _seeded(0):
            for number, part in enumerate(self.parts.tolist()):
                yield self._collated([number], part, "testing")

    def _collated(self, numbers: Sequence[int] | Indices, part: int, stage: Stage) -> Batch:
        items = [dataset[index] for dataset, index in map(self.place, numbers)]
        batch = apply_batch_hooks(self._module, self._loaders[part].collate_fn(items), stage)
        is_pair = isinstance(batch, Sequence) and len(batch) == 2
        if not (is_pair and all(isinstance(member, Tensor) for member in batch)):
            raise InputError(
                f"The batches of {self.code} should be two tensors, (x, y), once its collate "
                "function and its hooks have run."
            )
        # A hook's `squeeze()` takes the only axis from the target of a batch of one.
        x, y = (torch.atleast_1d(member.detach().cpu()) for member in batch)
        if not x.shape[:1] == y.shape[:1] == (len(numbers),):
            examples = counted(len(numbers), "example")
            raise InputError(
                f"The collate function or a hook of {self.code} turns {examples} "
                f"into inputs of shape {tuple(x.shape)} and targets of shape {tuple(y.shape)}. "
                "The study counts examples, so both need one row for each."
            )
        x = x.to(torch.get_default_dtype()) if x.is_floating_point() else x.long()
        y = y.squeeze(1) if y.ndim > 1 else y
        return x, y.double() if y.is_floating_point() else y.long()


def _next_draws() -> tuple[float, float, float]:
    return random.random(), np.random.random(), torch.rand(()).item()


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, and restore them afterwards."""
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
