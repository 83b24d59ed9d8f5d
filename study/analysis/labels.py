"""What readers see in place of a method's config name: a short label, and a line that explains it.

Commands and the CSV files keep the config names.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from study.config.keys import as_typed
from study.methods import METHODS, is_own, split_name, split_search
from study.store.runs import BASE


class Wording(NamedTuple):
    """How to name and explain one method or post-hoc step."""

    label: str
    explanation: str


METHOD_WORDING = {
    "concrete-heldout": Wording(
        "Learned rates (held-out)",
        "Concrete Dropout that learns each layer's rate from validation batches while it trains",
    ),
    "concrete": Wording(
        "Concrete Dropout",
        "Learns each layer's rate from the training loss, as in Gal, Hron and Kendall (2017)",
    ),
    "search": Wording(
        "Optuna search",
        "Optuna tries one dropout rate per training, and keeps the best on the validation data",
    ),
    "search-layerwise": Wording(
        "Optuna search (per layer)",
        "Optuna tries a rate for each layer, and keeps the best training on the validation data",
    ),
    "search-gp": Wording(
        "Optuna search (GP)",
        "Optuna's Gaussian process proposes one rate per training, and the best is kept",
    ),
    "grid": Wording(
        "Grid search", "Trains once at each rate of a list, and keeps the best on validation data"
    ),
    "none": Wording("No dropout", "The same network, trained without dropout"),
    "none-slow": Wording(
        "No dropout, low LR", "The same network without dropout, at a tenth of the learning rate"
    ),
    "fixed": Wording("Fixed rate", "One dropout rate for all layers, set by hand and not tuned"),
    "annealed": Wording("Annealed rate", "The dropout rate falls in a straight line to 0"),
    "late": Wording("Late dropout", "Trains without dropout at first, and then at a fixed rate"),
    "heldout-fixed": Wording(
        "Learned rates, retrained",
        "A second training, at the fixed rates that the held-out method learned",
    ),
    "ensemble": Wording(
        "Deep ensemble", "Averages the predictions of several networks that have no dropout"
    ),
    "as-is": Wording("Your network as is", "Your own network, with the dropout that it came with"),
    "constant": Wording(
        "Constant prediction", "Ignores the inputs, so a method that cannot beat it learned nothing"
    ),
    "linear": Wording("Linear model", "Ridge or logistic regression, with no network"),
    "boosting": Wording("Gradient boosting", "scikit-learn's boosted trees, with no network"),
}
STEP_WORDING = {
    "scaled": Wording("calibrated", "its confidence is then rescaled on the validation data"),
    "conformal": Wording("conformal", "its intervals or sets are then sized to cover 95%"),
    "laplace": Wording("Laplace", "a Laplace approximation then adds the last layer's uncertainty"),
}
_SETTING_LABELS = {
    "init_p": "starting rate",
    "fixed.p": "rate",
    "kl_weight": "KL weight",
    "length_scale": "length scale",
    "model.hidden": "hidden units",
    "model.width": "width",
    "search.trials": "trials",
    "train.lr": "learning rate",
    "train.rows": "training rows",
    "train.steps": "steps",
}
_QUOTED_SETTINGS = {
    "fixed": ("fixed.p", "p = {}"),
    "late": ("fixed.p", "p = {}"),
    "search": ("search.trials", "{} trials"),
    "search-layerwise": ("search.trials", "{} trials"),
    "search-gp": ("search.trials", "{} trials"),
    "grid": ("grid.rates", "p = {}"),
    "ensemble": ("ensemble.size", "{} networks"),
}
"""The setting that each method's explanation quotes, with its template."""


def method_label(method: str, overrides: Mapping[str, str] | None = None) -> str:
    """Return a short name for readers, such as "No dropout, calibrated" for `none+scaled`.

    Args:
        overrides: The user's labels by config name. One for a method also serves it under a
            post-hoc step.
    """
    overrides = overrides or {}
    if method in overrides:
        return overrides[method]
    base, step = split_name(method)
    if step:
        return f"{method_label(base, overrides)}, {_step_wording(step).label}"
    if not is_own(method):
        return _method_wording(method).label
    own, search = split_search(method)
    if search:
        return f"{overrides.get(own, own)}, {_method_wording(search).label}"
    return own


def method_explanation(method: str, settings: Mapping[str, Any] | None = None) -> str:
    """Return one sentence that tells a newcomer what a method does.

    Args:
        settings: The settings of one of its arms, for quoting its rate or number of trials.
    """
    base, search = split_search(method)
    if not is_own(method):
        text = _method_wording(base).explanation
    elif search:
        text = "Your own method, at the rate that a search found best on the validation data"
    else:
        text = "Your own method"
    key, template = _QUOTED_SETTINGS.get(search or base, ("", ""))
    if settings and key in settings:
        text += f" ({template.format(as_typed(settings[key]))})"
    if step := split_name(method)[1]:
        text += f"; {_step_wording(step).explanation}"
    return f"{text}."


def setting_label(key: str) -> str:
    """Return a config key in words, such as "starting rate", or else the key itself."""
    return _SETTING_LABELS.get(key, key)


def condition_label(condition: str) -> str:
    """Return a swept condition in words, such as "starting rate 0.01" for `init_p=0.01`."""
    if condition == BASE:
        return "base settings"
    key, _, value = condition.partition("=")
    return f"{_SETTING_LABELS[key]} {value}" if key in _SETTING_LABELS else condition


def _method_wording(name: str) -> Wording:
    """Return a method's wording, or else its config name and its registered summary."""
    if name in METHOD_WORDING:
        return METHOD_WORDING[name]
    summary = METHODS[name].summary
    return Wording(name, summary[:1].upper() + summary[1:])


def _step_wording(step: str) -> Wording:
    return STEP_WORDING.get(step, Wording(step, f"the post-hoc step {step} follows"))
