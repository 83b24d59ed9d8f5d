"""The reference that ignores its inputs. A method that does not beat it has learned nothing."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.config.schema import Settings
from study.core.specs import FitSpec, PredictorSpec
from study.methods.base import Method, Procedure

Array = NDArray[Any]


class Constant:
    """The training targets' mean and variance, or their classes' frequencies."""

    name = "constant"

    def fit(self, batches: Iterable[tuple[Array, Array]], classes: int) -> dict[str, Array]:
        counts = np.ones(classes)  # One more of each, so that a class it has not seen is possible.
        for _, y in batches:
            if classes:
                counts += np.bincount(y.ravel(), minlength=classes)[:classes]  # Less any void.
        # A regression's targets are standardised: their mean is 0, and so is their log variance.
        outputs = np.log(counts / counts.sum()) if classes else np.zeros(2)
        return {"outputs": outputs, "shape": np.array(y.shape[1:], np.int64)}

    def outputs(self, state: Mapping[str, Array], x: Array) -> Array:
        outputs, shape = state["outputs"], state["shape"]
        return np.moveaxis(np.broadcast_to(outputs, (len(x), *shape, len(outputs))), -1, 1)


def _procedure(settings: Settings, seed: int, seeds: Sequence[int]) -> Procedure:
    """Its noise, or its temperature, is fitted on the validation rows."""
    return PredictorSpec((yield [FitSpec(seed)]), step="scaled")


CONSTANT = Method(
    "the same prediction for every input", "reference", _procedure, "off", estimator=Constant()
)
