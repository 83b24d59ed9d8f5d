"""Trainings and evaluations with their keys, as the scheduler hands them to a worker."""

from dataclasses import dataclass, field
from typing import NamedTuple

from study.core.specs import FitSpec

CHECKPOINTS, MODELS, ROWS = "checkpoints", "models", "rows"
"""The subfolders of a study folder that hold the files which jobs return."""


def checkpoint_file(fit: str) -> str:
    return f"{CHECKPOINTS}/{fit}.safetensors"


def rows_file(evaluation: str) -> str:
    return f"{ROWS}/{evaluation}.safetensors"


class Checkpoint(NamedTuple):
    """The bytes of a safetensors file. In a saved model's, each network's names have a prefix."""

    content: bytes
    prefix: str = ""
    validation_nll: float | None = None
    """What the weights scored in training. It is given where no checksum vouches for them."""


@dataclass(frozen=True)
class FitRequest:
    """One training to carry out, and the key to record it under."""

    key: str
    spec: FitSpec
    needs_weights: bool = False
    """Whether it must train even if it has a record, since its weights are wanted."""


@dataclass(frozen=True)
class EvaluationRequest:
    """One predictor to score on the test set, and the key to record that under."""

    key: str
    fits: tuple[FitRequest, ...]
    step: str | None = None
    tuned_on: tuple[FitRequest, ...] = ()
    """The trainings that the post-hoc step is fitted to. A refit has no validation rows left."""
    shift: str | None = None
    keep_model: bool = False
    keep_rows: bool = False
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict, repr=False)
    """The weights, by their training's key. They are added when the job is handed out."""

    @property
    def needs(self) -> tuple[FitRequest, ...]:
        """All trainings whose weights it reads."""
        return self.fits + self.tuned_on


Request = FitRequest | EvaluationRequest
