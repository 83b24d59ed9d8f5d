"""Texts or pairs of texts with one target each, which a pretrained model's tokenizer reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from datamodules.core.columns import Column
from datamodules.core.dataset import Dataset
from datamodules.core.descriptions import DatasetInfo, LoaderSettings
from datamodules.core.digests import NOT_IN_DIGEST, describe, digest_of
from datamodules.core.seeding import Member
from datamodules.core.splits import Assigned, Fixed, Indices, Rule
from datamodules.core.tokenizer import Text, Tokenized

if TYPE_CHECKING:
    from datamodules.core.test_set import TestSet
    from datamodules.text.datamodule import TextDataModule

_TEXT = Column("text", "text")


@dataclass(frozen=True, eq=False)
class Texts(Dataset):
    """A dataset of texts, or of pairs of texts, with a class or a number for each.

    Example:
        >>> texts = ["good", "bad"] * 10
        >>> labels = np.array([1, 0] * 10)
        >>> Texts(texts, labels, ("no", "yes"), Fixed(validation=4, test=4)).info.train_rows
        12
    """

    texts: Sequence[Text]
    targets: NDArray[Any]
    """The targets, shaped (texts,): floats, or indices into `classes`."""
    classes: tuple[str, ...]
    """The names of the classes. Without any, the task is regression."""
    split: Rule
    columns: tuple[Column, ...] = (_TEXT,)
    """The column in which `predict` looks for new texts, or the two columns of a pair."""
    file_rows: Indices | None = field(default=None, metadata=NOT_IN_DIGEST)
    """Each text's position in the user's file, whose rows without a target were left out."""
    notes: tuple[str, ...] = field(default=(), metadata=NOT_IN_DIGEST)
    _tokens: dict[object, Tokenized] = field(
        default_factory=dict, init=False, metadata=NOT_IN_DIGEST
    )

    @cached_property
    def description(self) -> dict[str, Any]:
        """Everything that results on it depend on, as JSON."""
        return dict(describe(self))

    @cached_property
    def info(self) -> DatasetInfo:
        train, validation, test = (part.shape[1] for part in self.split(len(self.texts), [0]))
        return DatasetInfo(
            task="classification" if self.classes else "regression",
            digest=digest_of(self.description),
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
        assert loading.transforms.tokenizer
        return loading.transforms.tokenizer.notes_on(self.tokens(loading).too_long)

    def tokens(self, loading: LoaderSettings) -> Tokenized:
        """Return the texts as the tokenizer in these settings encodes them.

        The result is cached.
        """
        tokenizer = loading.transforms.tokenizer
        assert tokenizer
        if tokenizer not in self._tokens:
            self._tokens[tokenizer] = tokenizer(self.texts)
        return self._tokens[tokenizer]

    def datamodule(self, member: Member, loading: LoaderSettings) -> "TextDataModule":
        from datamodules.text.datamodule import TextDataModule  # torch is slow to import.

        train, validation, _ = (rows[0] for rows in self.split(len(self.texts), [member.seed]))
        tokens = self.tokens(loading).tokens
        return TextDataModule(
            tokens, self.targets, self.columns, train, validation, member, loading
        )

    def test_set(self, data: "TextDataModule") -> "TestSet":
        from datamodules.core.test_set import TestSet

        rows = self.split(len(self.texts), [data.members[0].seed]).test[0]
        return TestSet(
            batches=lambda: data.in_order(rows),
            rows=np.array(rows if self.file_rows is None else self.file_rows[rows]),
            target_scale=data.target_scales[0],
            target_centre=data.target_centre,
            targets=None if self.classes else self.targets[rows],
        )
