"""What the references share: no network, and a noise or temperature from the validation rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.config.schema import Settings
from study.core.specs import Estimator, FitSpec, Holdout, PredictorSpec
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


class Parts(NamedTuple):
    """Rows to try an estimator's own settings on, and rows that score them, which may be none."""

    x: Array
    y: Array
    x_held: Array
    y_held: Array


def parts_for_choosing(x: Array, y: Array, classes: int, holdout: Holdout | None) -> Parts:
    """Take the study's own split if it is given, or else hold out a fifth of the training rows.

    The second way leaves the validation rows fresh for the noise. In both, every class that is
    held out is also among the other rows.
    """
    if holdout is not None:
        x, y = gathered(holdout.training)
        x_held, y_held = gathered(holdout.validation)
        if classes:
            seen = np.isin(y_held, y)
            x_held, y_held = x_held[seen], y_held[seen]
        return Parts(x, y, x_held, y_held)
    held = np.random.default_rng(0).permutation(len(y)) % 5 == 1
    if classes:
        _, first_of_each_class = np.unique(y, return_index=True)
        held[first_of_each_class] = False
    return Parts(x[~held], y[~held], x[held], y[held])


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
