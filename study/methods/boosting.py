"""The reference that tables are usually given to: scikit-learn's HistGradientBoosting."""

from collections.abc import Mapping
from typing import Any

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

MOST_ROUNDS, PATIENCE = 1000, 20
SHAPES: tuple[dict[str, int], ...] = ({}, {"max_leaf_nodes": 8, "min_samples_leaf": 4})
"""The library's trees, and ones for small tables."""


class Boosting:
    """Its state is the trees' nodes in one list, since a kept model holds no pickle."""

    name = "boosting"

    def fit(
        self, batches: Batches, classes: int, holdout: Holdout | None = None
    ) -> dict[str, Array]:
        x, y = gathered(batches)
        model, errors = fitted(x, y, classes, holdout)
        trees = [tree.nodes for round_ in model._predictors for tree in round_]
        sizes = [len(tree) for tree in trees]
        nodes, roots = np.concatenate(trees), np.cumsum([0, *sizes[:-1]])
        children = np.column_stack([nodes["left"], nodes["right"]]) + roots.repeat(sizes)[:, None]
        leaves = np.flatnonzero(nodes["is_leaf"])
        children[leaves] = leaves[:, None]  # A row that has reached a leaf stays there.
        state = {
            "roots": roots.reshape(len(model._predictors), -1),
            "children": children,
            "features": nodes["feature_idx"].astype(np.int64),
            "thresholds": nodes["num_threshold"].copy(),
            "values": nodes["value"].copy(),
            "baseline": model._baseline_prediction.ravel(),
        }
        if classes:
            return state | {"seen": model.classes_, "classes": np.array(classes)}
        return state | {"log_variance": log_variance(errors)}

    def outputs(self, state: Mapping[str, Array], x: Array) -> Array:
        rows = np.arange(len(x))[:, None, None]
        nodes, before = np.broadcast_to(state["roots"], (len(x), *state["roots"].shape)), None
        while not np.array_equal(nodes, before):  # type: ignore[arg-type]
            right = x[rows, state["features"][nodes]] > state["thresholds"][nodes]
            nodes, before = state["children"][nodes, right.astype(np.int64)], nodes
        return as_outputs(state["baseline"] + state["values"][nodes].sum(1), state)


def fitted(x: Array, y: Array, classes: int, holdout: Holdout | None = None) -> tuple[Any, Array]:
    """On all rows, with the shape and rounds that did best on a part; and the errors there."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    parts = parts_for_choosing(x, y, classes, holdout)
    if len(parts.y_held) == 0:
        return kind(random_state=0).fit(x, y), y
    options = {"max_iter": MOST_ROUNDS, "early_stopping": True, "n_iter_no_change": PATIENCE}
    candidates = [
        kind(random_state=0, **options, **shape).fit(
            parts.x, parts.y, X_val=parts.x_held, y_val=parts.y_held
        )
        for shape in SHAPES
    ]
    best = max(candidates, key=lambda model: model.validation_score_.max())
    errors = best.predict(parts.x_held) - parts.y_held
    rounds = max(1, int(best.validation_score_.argmax()))
    return best.set_params(max_iter=rounds, early_stopping=False).fit(x, y), errors


BOOSTING = reference("gradient-boosted trees, for tables", Boosting())
