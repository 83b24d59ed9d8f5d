"""Helpers for the reference methods, which fit an `Estimator` in place of a network."""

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
"""The logit of a class that the training rows lack, relative to the largest logit."""


def reference(summary: str, estimator: Estimator, tables_only: bool = True) -> Method:
    """Return the method that fits this estimator, and calibrates it on the validation rows.

    Args:
        summary: A few words on what it does, which the command `list` shows.
        estimator: The model to fit.
        tables_only: Whether it needs rows of features, and so skips images and texts.
    """
    return Method(
        summary, "reference", _procedure, "off", estimator=estimator, tables_only=tables_only
    )


def _procedure(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    fits = yield [FitSpec(seed)]
    return PredictorSpec(fits, step="scaled")


def gathered(batches: Batches) -> tuple[Array, Array]:
    """Join batches into one array of features, in float64, and one of targets."""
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
    """Return the log variance of these errors, which the post-hoc scaling then corrects."""
    return np.asarray(np.log(np.mean(np.square(errors)) + 1e-6))


def as_outputs(scores: Array, state: Mapping[str, Array]) -> Array:
    """Turn scores (rows, scores) into a network's outputs. Of two classes, the second is scored."""
    if "log_variance" in state:
        return np.column_stack([scores, np.broadcast_to(state["log_variance"], len(scores))])
    if len(seen := state["seen"]) == 2:
        scores = np.column_stack([np.zeros(len(scores)), scores])
    logits = np.repeat(scores.max(1, keepdims=True) + UNSEEN_LOGIT, state["classes"], axis=1)
    logits[:, seen] = scores
    return logits
