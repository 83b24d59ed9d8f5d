"""The description of a Hugging Face model that a study names as `hf:NAME`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from datamodules.core.bodies import load_body, read_config
from datamodules.core.digests import NOT_IN_DIGEST, describe, digest_of
from datamodules.core.errors import InputError
from datamodules.core.hub import locate
from datamodules.core.image_processor import PROCESSOR_FILES, ImageProcessor, Pixels
from datamodules.core.tokenizer import Tokenizer
from datamodules.core.user_code import PRETRAINED, reporting_user_errors

_TOKENIZERS = "tokenizer*", "*vocab*", "merges.txt", "*.model"
_FILES = *_TOKENIZERS, "special_tokens_map.json", *PROCESSOR_FILES, "*.index.json"


@dataclass(frozen=True)
class Pretrained:
    """A Hugging Face model without its weights: its config, and its tokenizer or image processor.

    A saved model stores this beside its own weights, and so needs no hub.
    """

    source: str = field(metadata=NOT_IN_DIGEST)
    """Its name on huggingface.co, or the path of its folder."""
    weights: str
    """The digest of its weights and its config file."""
    config: str = field(metadata=NOT_IN_DIGEST)
    """Its config as JSON, with all defaults filled in. That depends on the version of transformers,
    so it is in no digest."""
    tokenizer: Tokenizer | None
    pixels: Pixels | None = field(metadata=NOT_IN_DIGEST)
    """The image size and normalisation that were measured on the processor. Their last digits may
    depend on the machine, so they are in no digest."""
    processor: ImageProcessor | None = None
    """The processor that resizes and crops images. Without one, they are stretched to the size in
    `pixels`."""
    inputs_are_ready: bool = False
    """Whether images come normalised already, as those of a user's datamodule do."""
    pooling: Literal["mean", "own"] = "mean"
    """The head's input: the `mean` of all tokens, or the model's `own` pooled output or class
    token."""

    @classmethod
    def read(cls, reference: str) -> Self:
        """Describe the model `hf:NAME`, downloading it if necessary, and check its weights."""
        source = reference.removeprefix(PRETRAINED)
        folder, weights = locate(source, reference, _FILES)
        with reporting_user_errors(f"Reading {reference}"):
            config = read_config(folder, reference)
            text = config.to_json_string(use_diff=False)
            if processor := ImageProcessor.find(folder):
                found = cls(source, weights, text, None, processor.pixels, processor, pooling="own")
            elif any(any(folder.glob(pattern)) for pattern in _TOKENIZERS):
                found = cls(source, weights, text, Tokenizer.read(folder, config), None)
            else:
                raise InputError(f"{reference} has no tokenizer and no preprocessor_config.json.")
            # Checked now, so that no stored result of a partly random model is reused either.
            load_body(folder, reference, for_images=bool(processor))
        return found

    @property
    def digest(self) -> str:
        """The digest of everything that shapes the network and its inputs."""
        return digest_of(describe(self))[:16]

    def __str__(self) -> str:
        return PRETRAINED + self.source

    def folder(self) -> Path:
        """Return the model's folder on this machine, if the weights there are the same."""
        folder, weights = locate(self.source, str(self), _FILES)
        if weights != self.weights:
            raise InputError(f"{self} has other weights here than when the run began.")
        return folder
