"""A pretrained model's tokenizer, which turns texts and pairs of texts into tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from datamodules.core.hub import transformers

Text = str | tuple[str, str]
"""One text, or a pair such as a premise and its hypothesis."""
Tokens = NDArray[np.int32]
"""A text's token ids, shaped (length,). A pair's ids and token type ids are shaped (2, length)."""

PADDING = -1
"""The id that pads a batch. No token has it, so one tensor also carries the attention mask."""
_USUAL_TOKENS = 512  # For a model that states no limit.
_NO_LIMIT = 10**9  # transformers gives a huge number where a tokenizer has no limit.


class Tokenized(NamedTuple):
    """The tokens of a list of texts."""

    tokens: list[Tokens]
    too_long: int
    """The number of texts that have more tokens than the model reads at once."""


@dataclass(frozen=True)
class Tokenizer:
    """A Hugging Face tokenizer. It holds its own vocabulary, so a saved model needs no hub."""

    description: str
    """The tokenizer as JSON, in the format of the library `tokenizers`."""
    longest: int
    """The most tokens that the model reads at once."""
    has_token_types: bool = False
    """Whether the model is told which text of a pair each token belongs to."""
    in_windows: bool = False
    """Whether a longer text is read whole, as windows of `longest` tokens in a row, or is cut."""

    @classmethod
    def read(cls, folder: Path, config: Any) -> Self:
        """Return the tokenizer of the model in this folder, which has this config."""
        tokenizer = transformers().AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        limits = tokenizer.model_max_length, getattr(config, "max_position_embeddings", None)
        return cls(
            tokenizer.backend_tokenizer.to_str(),
            min((n for n in limits if n and 0 < n < _NO_LIMIT), default=_USUAL_TOKENS),
            has_token_types="token_type_ids" in tokenizer.model_input_names,
            in_windows=True,
        )

    def __call__(self, texts: Sequence[Text]) -> Tokenized:
        tokens, too_long = [], 0
        encodings = _backend(self.description, None).encode_batch(list(texts))
        for text, encoding in zip(texts, encodings, strict=True):
            if len(encoding) <= self.longest:
                tokens.append(_as_array(encoding, text))
                continue
            too_long += 1
            if self.in_windows:
                tokens.append(self._in_windows(text))
            else:
                cut = _backend(self.description, self.longest).encode(*_parts(text))
                tokens.append(_as_array(cut, text))
        return Tokenized(tokens, too_long)

    def notes_on(self, too_long: int) -> list[str]:
        """Return a note for the user on what becomes of the texts that are too long, if any are."""
        if not too_long:
            return []
        treatment = "are read in several windows" if self.in_windows else "are cut there"
        return [f"Texts past the model's {self.longest} tokens, which {treatment}: {too_long:,}."]

    def _in_windows(self, text: Text) -> Tokens:
        """Return a long text's windows end to end, each padded to `longest` tokens.

        Each window has its own special tokens, and a part of both texts of a pair.
        """
        backend = _backend(self.description, None)
        parts = [backend.encode(part, add_special_tokens=False) for part in _parts(text)]
        room = self.longest - backend.num_special_tokens_to_add(is_pair=len(parts) == 2)
        if len(parts) == 2:
            # A short question stands whole beside each window of a long passage.
            shorter, longer = sorted(parts, key=len)
            shorter.truncate(max(1, room // 2))
            longer.truncate(room - len(shorter))
        else:
            parts[0].truncate(room)
        pieces = [[part, *part.overflowing] for part in parts]
        # The pieces of the shorter text repeat until those of the longer one are used up.
        together = islice(zip(*map(cycle, pieces), strict=True), max(map(len, pieces)))
        windows = [_as_array(backend.post_process(*window), text) for window in together]
        return np.concatenate([padded_to(window, self.longest) for window in windows], axis=-1)


def padded_to(tokens: Tokens, length: int) -> Tokens:
    """Return the tokens with `PADDING` appended along the last axis, up to this length."""
    filled = np.full((*tokens.shape[:-1], length), PADDING, np.int32)
    filled[..., : tokens.shape[-1]] = tokens
    return filled


def _parts(text: Text) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else text


def _as_array(encoding: Any, text: Text) -> Tokens:
    if isinstance(text, str):
        return np.array(encoding.ids, np.int32)
    return np.array([encoding.ids, encoding.type_ids], np.int32)


@cache
def _backend(description: str, cut_at: int | None) -> Any:
    import tokenizers

    backend = tokenizers.Tokenizer.from_str(description)
    backend.no_padding()
    if cut_at:
        backend.enable_truncation(cut_at)
    else:
        backend.no_truncation()
    return backend
