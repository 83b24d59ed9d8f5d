"""Every method that a study can name, in the order in which reports list them."""

from functools import partial

from study.methods import baselines, concrete, search
from study.methods.base import Method

_LEARNING_KEYS = ("init_p", "temperature", "train.rate_lr")

METHODS = {
    "none": Method("no dropout", baselines.none),
    "fixed": Method("one given rate, fixed.p", baselines.fixed, ("fixed",)),
    "search": Method(
        "one rate, searched by Optuna", partial(search.search, layerwise=False), ("search",)
    ),
    "search-layerwise": Method(
        "a rate per layer, searched by Optuna", partial(search.search, layerwise=True), ("search",)
    ),
    "concrete": Method("rates learned by the paper's objective", concrete.concrete, _LEARNING_KEYS),
    "concrete-heldout": Method(
        "rates learned from validation batches", concrete.heldout, (*_LEARNING_KEYS, "heldout")
    ),
    "ensemble": Method("several networks without dropout", baselines.ensemble, ("ensemble",)),
    "as-is": Method("a network of your own, with its own dropout", baselines.as_is),
}

OWN_METHOD = Method("a method of your own: FILE.py:CLASS", baselines.fixed, ("fixed",))


def method_for(name: str) -> Method:
    return METHODS.get(name, OWN_METHOD)
