"""A Hugging Face model, named as hf:NAME: all of it but the weights."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from datamodules.core.errors import InputError
from datamodules.core.hub import locate, transformers
from datamodules.core.user_code import PRETRAINED, blamed

_TOKENIZERS = "tokenizer*", "*vocab*", "merges.txt", "*.model"
_FILES = *_TOKENIZERS, "special_tokens_map.json", "preprocessor_config.json", "*.index.json"
_USUAL_TOKENS = 512  # For a model that states no limit.


class Pixels(NamedTuple):
    """How a model wants images whose values run from 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    size: tuple[int, int]
    """Width and height."""


@dataclass(frozen=True)
class Tokenizer:
    description: str
    """As the library `tokenizers` saves one."""
    longest: int
    """The most tokens that the model reads."""

    def __call__(self, texts: Sequence[str]) -> tuple[list[list[int]], int]:
        """Each text's tokens, and how many texts were cut."""
        encodings = _backend(self).encode_batch(list(texts))
        return [each.ids for each in encodings], sum(bool(each.overflowing) for each in encodings)

    def cut_note(self, count: int) -> str:
        return f"Texts past the model's {self.longest} tokens, which are cut there: {count:,}."


@dataclass(frozen=True)
class Pretrained:
    """It carries its config and its tokenizer, so a kept model needs no hub."""

    source: str
    weights: str
    """Their digest."""
    config: str
    tokenizer: Tokenizer | None
    pixels: Pixels | None

    @classmethod
    def read(cls, reference: str) -> Self:
        source = reference.removeprefix(PRETRAINED)
        folder, weights = locate(source, reference, _FILES)
        with blamed(f"Reading {reference}"):
            config = transformers().AutoConfig.from_pretrained(folder, trust_remote_code=False)
            text = config.to_json_string(use_diff=False)
            if (path := folder / "preprocessor_config.json").exists():
                return cls(source, weights, text, None, _pixels(json.loads(path.read_bytes())))
            if not any(any(folder.glob(pattern)) for pattern in _TOKENIZERS):
                raise InputError(f"{reference} has no tokenizer and no preprocessor_config.json.")
            return cls(source, weights, text, _tokenizer(folder, config), None)

    @property
    def digest(self) -> str:
        return hashlib.sha256(
            repr((self.weights, self.tokenizer, self.pixels)).encode()
        ).hexdigest()[:16]

    def __str__(self) -> str:
        return PRETRAINED + self.source

    def folder(self) -> Path:
        folder, weights = locate(self.source, str(self), _FILES)
        if weights != self.weights:
            raise InputError(f"{self} has other weights here than when the run began.")
        return folder


def _pixels(options: dict[str, Any]) -> Pixels:
    size = options.get("crop_size") or options["size"]
    if isinstance(size, dict):
        size = size.get("shortest_edge") or (size["width"], size["height"])
    mean, std = options.get("image_mean", [0.0]), options.get("image_std", [1.0])
    if not options.get("do_normalize", True):
        mean, std = [0.0], [1.0]
    return Pixels(tuple(mean), tuple(std), (size, size) if isinstance(size, int) else size)


def _tokenizer(folder: Path, config: Any) -> Tokenizer:
    tokenizer = transformers().AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    limits = tokenizer.model_max_length, getattr(config, "max_position_embeddings", None)
    longest = min((n for n in limits if n and n < 10**9), default=_USUAL_TOKENS)
    return Tokenizer(tokenizer.backend_tokenizer.to_str(), longest)


@cache
def _backend(tokenizer: Tokenizer) -> Any:
    import tokenizers

    backend = tokenizers.Tokenizer.from_str(tokenizer.description)
    backend.no_padding()
    backend.enable_truncation(tokenizer.longest)
    return backend
