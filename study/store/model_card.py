"""A kept model's files: all that it takes to predict, with no pickles. Free of torch."""

import sys
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import ValidationError

from datamodules.core.columns import Column
from datamodules.core.dataset import DatasetInfo, Input
from datamodules.core.errors import InputError
from study.core.records import Plain
from study.core.specs import Learning, UserCode

CARD, WEIGHTS, PREPROCESSING = "model.json", "weights.safetensors", "preprocessing.safetensors"
FORMAT = 1


class ModelCard(Plain):
    """What is not a tensor."""

    format: int = FORMAT
    model: str
    own: UserCode
    info: DatasetInfo
    settings: dict[str, Any]
    seed: int
    learning: Learning
    start_rates: list[list[float]]
    """For each network; an ensemble has several."""
    input: Input
    columns: tuple[Column, ...]
    """A table's features, in the order of the encoder."""
    size: tuple[int, int] | None
    """The width and height at which it reads images."""
    fingerprint: str
    """Of the user's table, whose test rows the preprocessing lists."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            card = cls.model_validate_json((folder / CARD).read_bytes())
        except (OSError, ValidationError):
            raise InputError(
                f"{folder / CARD} is missing, damaged or of a later release."
            ) from None
        if card.format > FORMAT:
            raise InputError(f"{folder} has format {card.format}. Upgrade the package to open it.")
        return card

    def files(self) -> dict[str, bytes]:
        """Itself, and the description that makes its folder an MLflow model."""
        flavour = {
            "loader_module": "study.predict.pyfunc",
            "python_version": ".".join(map(str, sys.version_info[:3])),
        }
        return {
            CARD: self.model_dump_json(indent=1).encode(),
            "MLmodel": yaml.safe_dump({"flavors": {"python_function": flavour}}).encode(),
        }
