"""The reference method of gradient-boosted trees: scikit-learn's HistGradientBoosting."""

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
"""The tree shapes to choose from, which are scikit-learn's default and one for small tables."""
_NO_CHILD = -1


class Boosting:
    """Gradient-boosted trees, stored as plain arrays.

    A saved model then runs no code when it is loaded, and needs no one version of scikit-learn.
    """

    name = "boosting"

    def fit(
        self, batches: Batches, classes: int, holdout: Holdout | None = None
    ) -> dict[str, Array]:
        x, y = gathered(batches)
        model, errors = fitted(x, y, classes, holdout)
        has_one_class = classes and len(model.classes_) == 1
        state = _one_leaf() if has_one_class else _as_arrays(model)
        if classes:
            return state | {"seen": model.classes_, "classes": np.array(classes)}
        return state | {"log_variance": log_variance(errors)}

    def outputs(self, state: Mapping[str, Array], x: Array) -> Array:
        rows = np.arange(len(x))[:, None, None]
        nodes = np.broadcast_to(state["roots"], (len(x), *state["roots"].shape))
        while True:  # All rows descend all trees together, until none moves.
            goes_right = x[rows, state["features"][nodes]] > state["thresholds"][nodes]
            children = state["children"][nodes, goes_right.astype(np.int64)]
            if np.array_equal(children, nodes):
                return as_outputs(state["baseline"] + state["values"][nodes].sum(1), state)
            nodes = children


def _as_arrays(model: Any) -> dict[str, Array]:
    """Return the nodes of all trees in one list, with the roots by round and by output.

    scikit-learn has no public view of these trees, and Treelite has one.
    """
    from treelite.sklearn import import_model

    forest = import_model(model)
    trees = [forest.get_tree_accessor(number) for number in range(forest.num_tree)]

    def of_all_nodes(field: str) -> Array:
        return np.concatenate([tree.get_field(field) for tree in trees])

    sizes = [len(tree.get_field("cleft")) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    children = np.column_stack([of_all_nodes("cleft"), of_all_nodes("cright")])
    leaves = np.flatnonzero(children[:, 0] == _NO_CHILD)
    children = children + roots.repeat(sizes)[:, None]
    children[leaves] = leaves[:, None]  # A row that has reached a leaf stays there.
    features = of_all_nodes("split_index").astype(np.int64)
    features[leaves] = 0
    return {
        "roots": roots.reshape(model.n_iter_, -1),
        "children": children,
        "features": features,
        "thresholds": of_all_nodes("threshold"),
        "values": of_all_nodes("leaf_value"),
        "baseline": np.array(forest.get_header_accessor().get_field("base_scores")),
    }


def _one_leaf() -> dict[str, Array]:
    """Return a forest that always gives 0. Treelite refuses a classifier of one class."""
    return {
        "roots": np.zeros((1, 1), np.int64),
        "children": np.zeros((1, 2), np.int64),
        "features": np.zeros(1, np.int64),
        "thresholds": np.zeros(1),
        "values": np.zeros(1),
        "baseline": np.zeros(1),
    }


def fitted(x: Array, y: Array, classes: int, holdout: Holdout | None = None) -> tuple[Any, Array]:
    """Fit on all rows, with the tree shape and the rounds that did best on a held-out part.

    Returns:
        The model, and the errors of that choice on the held-out part.
    """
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
