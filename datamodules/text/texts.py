"""Texts with one target each, which a pretrained model's tokenizer reads."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from datamodules.core.columns import Column
from datamodules.core.dataset import Dataset
from datamodules.core.descriptions import DatasetInfo, LoaderSettings
from datamodules.core.seeding import Member
from datamodules.core.splits import Assigned, Fixed, Indices, Rule

if TYPE_CHECKING:
    from datamodules.core.test_set import TestSet
    from datamodules.text.datamodule import TextDataModule

_TEXT = Column("text", "text")


@dataclass(frozen=True, eq=False)
class Texts(Dataset):
    texts: Sequence[str]
    targets: NDArray[Any]
    classes: tuple[str, ...]
    split: Rule
    column: Column = _TEXT
    """Where `predict` looks for them."""
    file_rows: Indices | None = None
    notes: tuple[str, ...] = ()
    _tokens: dict[object, tuple[list[list[int]], int]] = field(default_factory=dict, init=False)

    @cached_property
    def info(self) -> DatasetInfo:
        content = self.texts, self.targets.tolist(), self.classes, self.split, self.column.name
        train, validation, test = (part.shape[1] for part in self.split(len(self.texts), [0]))
        return DatasetInfo(
            task="classification" if self.classes else "regression",
            digest=hashlib.sha256(repr(content).encode()).hexdigest(),
            inputs=1,
            classes=self.classes,
            train_rows=train,
            validation_rows=validation,
            test_rows=test,
            fixed_split=isinstance(self.split, Fixed | Assigned),
            layout="text",
        )

    def training_rows(self, seed: int) -> tuple[None, NDArray[Any]]:
        return None, self.targets[self.split(len(self.targets), [seed]).train[0]]

    def notes_on(self, loading: LoaderSettings) -> list[str]:
        _, cut = self.tokens(loading)
        assert loading.transforms.tokenizer
        return [loading.transforms.tokenizer.cut_note(cut)] if cut else []

    def tokens(self, loading: LoaderSettings) -> tuple[list[list[int]], int]:
        tokenizer = loading.transforms.tokenizer
        assert tokenizer
        if tokenizer not in self._tokens:
            self._tokens[tokenizer] = tokenizer(self.texts)
        return self._tokens[tokenizer]

    def datamodule(self, member: Member, loading: LoaderSettings) -> "TextDataModule":
        from datamodules.text.datamodule import TextDataModule  # torch is slow to import.

        train, validation, _ = (rows[0] for rows in self.split(len(self.texts), [member.seed]))
        examples = self.tokens(loading)[0], self.targets, self.column
        return TextDataModule(*examples, train, validation, member, loading)

    def test_set(self, data: "TextDataModule") -> "TestSet":
        from datamodules.core.test_set import TestSet

        rows = self.split(len(self.texts), [data.members[0].seed]).test[0]
        return TestSet(
            lambda: data.in_order(rows),
            np.array(rows if self.file_rows is None else self.file_rows[rows]),
            data.target_scales[0],
            data.target_centre,
            targets=None if self.classes else self.targets[rows],
        )
