"""Work under its key, as the scheduler hands it to a worker."""

from dataclasses import dataclass, field
from typing import NamedTuple

from study.core.specs import FitSpec

CHECKPOINTS, MODELS, ROWS = "checkpoints", "models", "rows"
"""Where their files go in the study folder."""


def checkpoint_file(fit: str) -> str:
    return f"{CHECKPOINTS}/{fit}.safetensors"


def rows_file(evaluation: str) -> str:
    return f"{ROWS}/{evaluation}.safetensors"


class Checkpoint(NamedTuple):
    """A safetensors file. In a kept model's, the names of one fit's tensors have a prefix."""

    content: bytes
    prefix: str = ""
    validation_nll: float | None = None
    """What the weights scored in training. It is given where no checksum vouches for them."""


@dataclass(frozen=True)
class FitRequest:
    key: str
    spec: FitSpec
    needs_weights: bool = False
    """Its record is not enough."""


@dataclass(frozen=True)
class EvaluationRequest:
    key: str
    fits: tuple[FitRequest, ...]
    step: str | None = None
    tuned_on: tuple[FitRequest, ...] = ()
    """The fits that the step is fitted to. A refit has no validation rows left for that."""
    shift: str | None = None
    keep_model: bool = False
    keep_rows: bool = False
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict, repr=False)
    """By the fit's key. They are added when the job is handed out."""

    @property
    def needs(self) -> tuple[FitRequest, ...]:
        return self.fits + self.tuned_on


Request = FitRequest | EvaluationRequest
