"""The reference that ignores its inputs. A method that does not beat it has learned nothing."""

from collections.abc import Mapping

import numpy as np

from study.core.specs import Holdout
from study.methods.estimators import Array, Batches, reference


class Constant:
    """An estimator that predicts the training targets' mean and variance, or class frequencies."""

    name = "constant"

    def fit(
        self, batches: Batches, classes: int, holdout: Holdout | None = None
    ) -> dict[str, Array]:
        counts = np.ones(classes)  # One more of each, so that a class it has not seen is possible.
        for _, y in batches:
            if classes:
                # The labels that do not count are negative, or lie beyond the last class.
                counts += np.bincount(y[y >= 0], minlength=classes)[:classes]
        # A regression's targets are standardised: their mean is 0, and so is their log variance.
        outputs = np.log(counts / counts.sum()) if classes else np.zeros(2)
        return {"outputs": outputs, "shape": np.array(y.shape[1:], np.int64)}

    def outputs(self, state: Mapping[str, Array], x: Array) -> Array:
        outputs, shape = state["outputs"], state["shape"]
        return np.moveaxis(np.broadcast_to(outputs, (len(x), *shape, len(outputs))), -1, 1)


CONSTANT = reference("the same prediction for every input", Constant(), tables_only=False)
