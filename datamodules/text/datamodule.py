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

_EVALUATION_ROWS = 32
_WINDOWS_PER_PASSAGE = 16


def padded(tokens: Sequence[Tokens]) -> Tensor:
    """Return the texts' tokens as one batch, padded to the length of the longest."""
    longest = max(1, *(text.shape[-1] for text in tokens))
    return torch.from_numpy(np.stack([padded_to(text, longest) for text in tokens])).long()


class TokenDataModule(DataModule):
    """The base class of datamodules whose inputs are tokens. A subclass implements `_batch`."""

    def in_order(self, rows: Indices) -> Iterator[Batch]:
        for first in range(0, len(rows), _EVALUATION_ROWS):
            yield self._batch(rows[first : first + _EVALUATION_ROWS])

    def batch_for_step(self, rows: Indices, purpose: str, step: int) -> Batch:
        return self._batch(rows[0])

    @abstractmethod
    def _batch(self, rows: Indices, /) -> Batch:
        """Return the batch of these rows, which are shaped (rows,)."""


class TextDataModule(TokenDataModule):
    """The batches of `Texts` for one network, with one target for each text.

    Inputs are shaped (texts, length), or (texts, 2, length) for pairs, and padded with `PADDING`.
    """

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
    """The batches of one long text for a language model. A row is the position of a window.

    Inputs are shaped (windows, context), and the targets are the same tokens shifted by one.
    Training windows start anywhere, while those for validation and testing do not overlap.

    Args:
        tokens: The whole text's tokens.
        ends: The positions at which the training tokens and the validation tokens end.
        member: The network that the batches are for.
        loading: The settings of the training. Here `train_rows` counts tokens.
    """

    def __init__(
        self, tokens: Indices, ends: tuple[int, int], member: Member, loading: LoaderSettings
    ) -> None:
        train_end, validation_end = ends
        self.tokens, self.context = tokens, loading.context
        self._passages = _passages(train_end, loading.train_rows or train_end, self.context)
        train = np.hstack([np.arange(start, end - self.context) for start, end in self._passages])
        validation = self.tiles(train_end, validation_end)
        # The base class would apply these two settings to windows, but they are about tokens.
        super().__init__(
            train, validation, [member], replace(loading, train_rows=None, refit=False)
        )
        self.loading, self.input = loading, Input((self.context,), integer=True)
        self.train_targets = sum(end - start for start, end in self._passages)
        self._refit_tiles = validation if loading.refit else validation[:0]
        if loading.refit:
            self.train_rows = np.hstack(
                [train, np.arange(train_end, validation_end - self.context)]
            )
            self.train_targets += validation_end - train_end

    def tiles(self, start: int, end: int) -> Indices:
        """Return the starts of the windows that cover this stretch of text without overlapping."""
        return np.arange(start, end - self.context, self.context)

    def train_pass(self) -> Iterator[Batch]:
        tiles = [self.tiles(*passage) for passage in self._passages]
        return self.in_order(np.hstack([*tiles, self._refit_tiles]))

    def _batch(self, starts: Indices) -> Batch:
        positions = starts[:, None] + np.arange(self.context + 1)
        windows = torch.from_numpy(self.tokens[positions]).long()
        return windows[:, :-1].contiguous(), windows[:, 1:].contiguous()


def _passages(length: int, tokens: int, context: int) -> list[tuple[int, int]]:
    """Return the start and end of passages that hold about `tokens` of a text of this length.

    They are spread evenly over the text, since its beginning alone is unlike the rest.
    """
    count = max(1, tokens // (_WINDOWS_PER_PASSAGE * context)) if tokens < length else 1
    size = tokens // count
    return [(start, start + size) for start in range(0, length, length // count)[:count]]
