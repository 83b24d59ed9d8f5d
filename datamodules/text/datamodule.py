"""Batches of tokens: padded texts, and windows of one long sequence."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.core.columns import Column
from datamodules.core.datamodule import Batch, DataModule, Preprocessing
from datamodules.core.descriptions import Input, LoaderSettings
from datamodules.core.scaling import Scaler
from datamodules.core.seeding import Member
from datamodules.core.splits import Indices
from datamodules.core.tokenizer import Tokens, padded_to

EVALUATION_ROWS = 32
_WINDOWS_A_PASSAGE = 16


def padded(tokens: Sequence[Tokens]) -> Tensor:
    """One batch, as long as its longest text."""
    longest = max(1, *(text.shape[-1] for text in tokens))
    return torch.from_numpy(np.stack([padded_to(text, longest) for text in tokens])).long()


class TokenDataModule(DataModule):
    def in_order(self, rows: Indices) -> Iterator[Batch]:
        for first in range(0, len(rows), EVALUATION_ROWS):
            yield self._batch(rows[first : first + EVALUATION_ROWS])

    def _step_batch(self, rows: Indices, purpose: str, step: int) -> Batch:
        return self._batch(rows[0])

    @abstractmethod
    def _batch(self, rows: Indices, /) -> Batch: ...


class TextDataModule(TokenDataModule):
    def __init__(
        self,
        tokens: list[Tokens],
        targets: NDArray[Any],
        columns: tuple[Column, ...],
        train: Indices,
        validation: Indices,
        member: Member,
        loading: LoaderSettings,
    ) -> None:
        super().__init__(train, validation, [member], loading)
        self.tokens, self.targets, self.columns = tokens, targets, columns
        self.input = Input((*tokens[0].shape[:-1], 4), integer=True)  # Any length will do.
        if targets.dtype.kind == "f":
            self.target_scaler = Scaler.fit(targets, self.train_rows[None])

    def preprocessing(self) -> Preprocessing:
        return replace(super().preprocessing(), columns=self.columns)

    def _batch(self, rows: Indices) -> Batch:
        x, y = padded([self.tokens[row] for row in rows]), torch.from_numpy(self.targets[rows])
        return x, self.target_scaler(y[None])[0] if self.target_scaler else y


class WindowDataModule(TokenDataModule):
    """A row is where a window starts. Training takes any start, and all else tiles its part.

    Args:
        ends: Of the training and the validation tokens.
    """

    def __init__(
        self, tokens: Indices, ends: tuple[int, int], member: Member, loading: LoaderSettings
    ) -> None:
        self.tokens, self.context = tokens, loading.context
        self._passages = _passages(ends[0], loading.train_rows or ends[0], self.context)
        train = np.hstack([np.arange(start, end - self.context) for start, end in self._passages])
        validation = self.tiles(*ends)
        self._validation = validation if loading.refit else validation[:0]
        plain = replace(loading, train_rows=None, refit=False)
        super().__init__(train, validation, [member], plain)
        self.loading, self.input = loading, Input((self.context,), integer=True)
        if loading.refit:
            self.train_rows = np.hstack([train, np.arange(ends[0], ends[1] - self.context)])
        known = sum(end - start for start, end in self._passages)
        self.train_targets = known + loading.refit * (ends[1] - ends[0])

    def tiles(self, start: int, end: int) -> Indices:
        return np.arange(start, end - self.context, self.context)

    def train_pass(self) -> Iterator[Batch]:
        tiles = [self.tiles(*passage) for passage in self._passages]
        return self.in_order(np.hstack([*tiles, self._validation]))

    def _batch(self, starts: Indices) -> Batch:
        windows = torch.from_numpy(
            self.tokens[starts[:, None] + np.arange(self.context + 1)]
        ).long()
        return windows[:, :-1].contiguous(), windows[:, 1:].contiguous()


def _passages(length: int, tokens: int, context: int) -> list[tuple[int, int]]:
    """Spread evenly over a text, since its beginning alone is unlike the rest."""
    count = max(1, tokens // (_WINDOWS_A_PASSAGE * context)) if tokens < length else 1
    size = tokens // count
    return [(start, start + size) for start in range(0, length, length // count)[:count]]
