"""What the references share: no network, and a noise or temperature from the validation rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.config.schema import Settings
from study.core.specs import Estimator, FitSpec, PredictorSpec
from study.methods.base import Method, Procedure

Array = NDArray[Any]
Batches = Iterable[tuple[Array, Array]]

UNSEEN_LOGIT = -10.0
"""Below the largest, for a class that the training rows lack."""


def reference(summary: str, estimator: Estimator, tables_only: bool = True) -> Method:
    return Method(
        summary, "reference", _procedure, "off", estimator=estimator, tables_only=tables_only
    )


def _procedure(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    return PredictorSpec((yield [FitSpec(seed)]), step="scaled")


def gathered(batches: Batches) -> tuple[Array, Array]:
    x, y = map(np.concatenate, zip(*batches, strict=True))
    return x.astype(np.float64), y


def inner_split(y: Array, classes: int) -> NDArray[np.bool_]:
    """A fifth of the training rows, which choose an estimator's own settings.

    The validation rows thus stay fresh for its noise. The other four fifths have every class.
    """
    held: NDArray[np.bool_] = np.random.default_rng(0).permutation(len(y)) % 5 == 1
    held[np.unique(y, return_index=True)[1] if classes else []] = False
    return held


def log_variance(errors: Array) -> Array:
    """Where the noise starts, so that the post-hoc factor has little left to do."""
    return np.asarray(np.log(np.mean(np.square(errors)) + 1e-6))


def as_outputs(scores: Array, state: Mapping[str, Array]) -> Array:
    """From (rows, scores) to a network's outputs. Two classes have one score, the second's."""
    if "log_variance" in state:
        return np.column_stack([scores, np.broadcast_to(state["log_variance"], len(scores))])
    if len(seen := state["seen"]) == 2:
        scores = np.column_stack([np.zeros(len(scores)), scores])
    logits = np.repeat(scores.max(1, keepdims=True) + UNSEEN_LOGIT, state["classes"], axis=1)
    logits[:, seen] = scores
    return logits
