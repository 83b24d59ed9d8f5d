"""A dataset for language modelling: one long text, in which each next character is predicted."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from datamodules.core.dataset import Dataset
from datamodules.core.descriptions import DatasetInfo, LoaderSettings
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from datamodules.core.splits import Indices

if TYPE_CHECKING:
    from datamodules.core.test_set import TestSet
    from datamodules.text.datamodule import WindowDataModule


@dataclass(frozen=True, eq=False)
class Characters(Dataset):
    """One long text as a dataset, whose rows are its characters.

    The first 90% train, as in nanoGPT. Half of the rest validates, and the last half tests.

    Example:
        >>> info = Characters("abc" * 100).info
        >>> info.classes, info.train_rows
        (('a', 'b', 'c'), 270)
    """

    text: str

    @cached_property
    def info(self) -> DatasetInfo:
        classes = tuple(sorted(set(self.text)))
        train = int(0.9 * len(self.text))
        validation = (len(self.text) - train) // 2
        return DatasetInfo(
            task="language",
            digest=hashlib.sha256(self.text.encode()).hexdigest(),
            inputs=len(classes),
            classes=classes,
            train_rows=train,
            validation_rows=validation,
            test_rows=len(self.text) - train - validation,
            fixed_split=True,
            layout="tokens",
        )

    def check(self, loading: LoaderSettings) -> None:
        shortest = min(loading.train_rows or self.info.train_rows, self.info.validation_rows)
        if loading.context >= shortest:
            raise InputError(
                f"model.context={loading.context} leaves no window in {shortest:,} characters."
            )

    def datamodule(self, member: Member, loading: LoaderSettings) -> "WindowDataModule":
        from datamodules.text.datamodule import WindowDataModule  # torch is slow to import.

        ends = self.info.train_rows, len(self.text) - self.info.test_rows
        return WindowDataModule(self._tokens(), ends, member, loading)

    def test_set(self, data: "WindowDataModule") -> "TestSet":
        from datamodules.core.test_set import TestSet

        starts = data.tiles(len(self.text) - self.info.test_rows, len(self.text))
        return TestSet(lambda: data.in_order(starts), starts)

    def _tokens(self) -> Indices:
        codes = np.frombuffer(self.text.encode("utf-32-le"), np.uint32)
        return np.searchsorted(list(map(ord, self.info.classes)), codes)
