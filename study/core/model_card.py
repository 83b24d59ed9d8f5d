"""The JSON file that describes a saved model. With its tensors, it is all that predicting takes."""

from typing import Any

from pydantic import Field

from datamodules.core.columns import Column
from datamodules.core.descriptions import DatasetInfo, Input
from study.core.records import FORMAT, FrozenModel
from study.core.specs import UserCode

CARD, WEIGHTS, PREPROCESSING = "model.json", "weights.safetensors", "preprocessing.safetensors"


class NetworkCard(FrozenModel):
    """One of a saved model's networks. Its tensors' names begin with its index, as in `0/`."""

    replica: int
    rule: str
    settings: dict[str, Any]
    """The config keys whose values differ from the model's."""


class ModelCard(FrozenModel):
    """A saved model's networks, settings and inputs, as `model.json` holds them."""

    format: int = FORMAT
    model: str
    code: UserCode
    estimator: str | None = None
    info: DatasetInfo
    settings: dict[str, Any]
    seed: int
    networks: list[NetworkCard]
    step: str | None = None
    """The post-hoc step, whose tensors' names begin with `step/`."""
    input: Input
    columns: tuple[Column, ...]
    """A table's features, in the order of the encoder."""
    size: tuple[int, int] | None
    """The width and height at which the model reads images."""
    fingerprint: str
    """The digest of the user's table, whose test rows the preprocessing lists."""
    by_row: bool = True
    """Whether `predict` gives each row the same masks. A model of format 1 keeps its answers."""
    quick_masks: bool = False
    """Whether it draws `QuickMasks`. A model of an earlier release keeps its masks and answers."""
    checksums: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of each file of tensors, since safetensors would not notice a changed value."""
