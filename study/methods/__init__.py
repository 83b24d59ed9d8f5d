"""Every method that a study can name. Within a role, the one that a verdict goes by is first."""

from functools import partial

from study.methods import baselines, concrete, search
from study.methods.base import Method

_LEARNING_KEYS = ("init_p", "temperature", "train.rate_lr")

METHODS = {
    "none": Method("no dropout", "control", baselines.none, rule="off", in_paper=True),
    "fixed": Method(
        "one given rate, fixed.p", "control", baselines.fixed, ("fixed",), in_paper=True
    ),
    "search": Method(
        "one rate, searched by Optuna",
        "searched",
        partial(search.search, layerwise=False),
        ("search",),
    ),
    "search-layerwise": Method(
        "a rate per layer, searched by Optuna",
        "searched",
        partial(search.search, layerwise=True),
        ("search",),
    ),
    "concrete-heldout": Method(
        "rates learned from validation batches",
        "learned",
        concrete.heldout,
        (*_LEARNING_KEYS, "heldout"),
        rule="heldout",
    ),
    "concrete": Method(
        "rates learned by the paper's objective",
        "learned",
        concrete.concrete,
        _LEARNING_KEYS,
        rule="elbo",
        in_paper=True,
    ),
    "ensemble": Method(
        "several networks without dropout", "control", baselines.ensemble, ("ensemble",), rule="off"
    ),
    "as-is": Method("a network of your own, with its own dropout", "reference", baselines.as_is),
}

USER_METHOD = Method(
    "a method of your own: FILE.py:CLASS", "reference", baselines.fixed, ("fixed",)
)


def method_for(name: str) -> Method:
    return METHODS.get(name, USER_METHOD)


def rank(name: str) -> tuple[int, int]:
    """Its post-hoc step's place, 0 for none; then its place among the methods of its role.

    The lowest is the one that a verdict goes by. Users' methods share the place after the last.
    """
    peers = [other for other, method in METHODS.items() if method.role == method_for(name).role]
    return 0, peers.index(name) if name in peers else len(peers)
