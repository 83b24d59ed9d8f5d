"""The reference that is linear in its inputs: ridge or logistic regression."""

import warnings
from collections.abc import Mapping

import numpy as np

from study.core.specs import Holdout
from study.methods.estimators import (
    Array,
    Batches,
    as_outputs,
    gathered,
    log_variance,
    parts_for_choosing,
    reference,
)

PENALTIES = 10.0 ** np.arange(4, -5, -1)


class Linear:
    """An estimator for ridge or logistic regression, which chooses its own penalty."""

    name = "linear"

    def fit(
        self, batches: Batches, classes: int, holdout: Holdout | None = None
    ) -> dict[str, Array]:
        x, y = gathered(batches)
        if classes:
            return _logistic(x, y, classes, holdout)
        return _ridge(x, y, holdout)

    def outputs(self, state: Mapping[str, Array], x: Array) -> Array:
        return as_outputs(x @ state["weights"].T + state["bias"], state)


def _ridge(x: Array, y: Array, holdout: Holdout | None) -> dict[str, Array]:
    """Choose the penalty on the study's split if it is given, or else by leaving one row out."""
    from sklearn.linear_model import Ridge, RidgeCV
    from sklearn.metrics import mean_squared_error

    if holdout is None:
        ridge = RidgeCV(PENALTIES).fit(x, y)
        squared_error = -ridge.best_score_
    else:
        parts = parts_for_choosing(x, y, 0, holdout)
        candidates = (Ridge(penalty).fit(parts.x, parts.y) for penalty in PENALTIES)
        errors = [mean_squared_error(parts.y_held, c.predict(parts.x_held)) for c in candidates]
        ridge = Ridge(PENALTIES[np.argmin(errors)]).fit(x, y)
        squared_error = min(errors)
    return {
        "weights": ridge.coef_[None],
        "bias": np.ravel(ridge.intercept_),
        "log_variance": log_variance(np.sqrt(squared_error)),
    }


def _logistic(x: Array, y: Array, classes: int, holdout: Holdout | None) -> dict[str, Array]:
    """Choose the penalty on held-out rows, from the strongest down, and then fit on all rows."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    about = {"seen": np.unique(y), "classes": np.array(classes)}
    if len(about["seen"]) == 1:
        return about | {"weights": np.zeros((1, x.shape[1])), "bias": np.zeros(1)}
    parts = parts_for_choosing(x, y, classes, holdout)
    can_choose = len(parts.y_held) > 0 and len(np.unique(parts.y)) > 1
    model, losses = LogisticRegression(max_iter=1000, warm_start=True), {}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for penalty in PENALTIES if can_choose else ():
            model.set_params(C=1 / penalty).fit(parts.x, parts.y)
            probabilities = model.predict_proba(parts.x_held)
            losses[penalty] = log_loss(parts.y_held, probabilities, labels=model.classes_)
            if losses[penalty] > 1.1 * min(losses.values()):  # Weaker ones only take longer.
                break
        best = min(losses, key=losses.__getitem__, default=1.0)
        model.set_params(C=1 / best, warm_start=False).fit(x, y)
    return about | {"weights": model.coef_, "bias": model.intercept_}


LINEAR = reference("ridge or logistic regression, for tables", Linear())
