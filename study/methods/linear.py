"""The reference that is linear in its inputs: ridge or logistic regression."""

import warnings
from collections.abc import Mapping

import numpy as np

from study.methods.estimators import (
    Array,
    Batches,
    as_outputs,
    gathered,
    inner_split,
    log_variance,
    reference,
)

PENALTIES = 10.0 ** np.arange(4, -5, -1)


class Linear:
    name = "linear"

    def fit(self, batches: Batches, classes: int) -> dict[str, Array]:
        from sklearn.linear_model import RidgeCV

        x, y = gathered(batches)
        if classes:
            return _logistic(x, y, classes)
        ridge = RidgeCV(PENALTIES).fit(x, y)  # By the error of leaving one row out.
        noise = log_variance(np.sqrt(-ridge.best_score_))
        return {
            "weights": ridge.coef_[None],
            "bias": np.ravel(ridge.intercept_),
            "log_variance": noise,
        }

    def outputs(self, state: Mapping[str, Array], x: Array) -> Array:
        return as_outputs(x @ state["weights"].T + state["bias"], state)


def _logistic(x: Array, y: Array, classes: int) -> dict[str, Array]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    about, held = {"seen": np.unique(y), "classes": np.array(classes)}, inner_split(y, classes)
    if len(about["seen"]) == 1:
        return about | {"weights": np.zeros((1, x.shape[1])), "bias": np.zeros(1)}
    model, losses = LogisticRegression(max_iter=1000, warm_start=True), {}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for penalty in PENALTIES if held.any() else ():
            model.set_params(C=1 / penalty).fit(x[~held], y[~held])
            losses[penalty] = log_loss(y[held], model.predict_proba(x[held]), labels=model.classes_)
            if losses[penalty] > 1.1 * min(losses.values()):  # Weaker ones only take longer.
                break
        best = min(losses, key=losses.__getitem__, default=1.0)
        model.set_params(C=1 / best, warm_start=False).fit(x, y)
    return about | {"weights": model.coef_, "bias": model.intercept_}


LINEAR = reference("ridge or logistic regression, for tables", Linear())
