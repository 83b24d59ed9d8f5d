"""Every method that a study can name. Within a role, the one that a verdict goes by is first."""

from study.methods import baselines, boosting, concrete, constant, linear, search
from study.methods.base import Method
from study.posthoc import STEPS

METHODS = {
    "none": baselines.NONE,
    "fixed": baselines.FIXED,
    "search": search.SEARCH,
    "search-layerwise": search.LAYERWISE,
    "search-gp": search.GAUSSIAN_PROCESS,
    "grid": search.GRID,
    "concrete-heldout": concrete.HELDOUT,
    "concrete": concrete.CONCRETE,
    "ensemble": baselines.ENSEMBLE,
    "annealed": concrete.ANNEALED,
    "late": baselines.LATE,
    "heldout-fixed": concrete.HELDOUT_FIXED,
    "none-slow": baselines.NONE_SLOW,
    "as-is": baselines.AS_IS,
    "constant": constant.CONSTANT,
    "linear": linear.LINEAR,
    "boosting": boosting.BOOSTING,
}
CHANCE, NO_DROPOUT = "constant", "none+scaled"
"""What a network must beat to have learned, and what dropout must beat to have helped."""
SLOWER = "none-slow+scaled"
"""It takes the place of the latter where it does better on the validation rows."""
FIRST_LEARNED, FIRST_SEARCHED = "concrete-heldout", "search"
OWN_SEARCHES = tuple(name for name, method in METHODS.items() if method.role == "searched")
"""The searches that can choose the rates of a user's method, as in `FILE.py:CLASS@search`."""


def split_name(name: str) -> tuple[str, str | None]:
    """`METHOD+STEP` as the method and its post-hoc step. A plus in a file's path is no step."""
    base, plus, step = name.rpartition("+")
    return (base, step) if plus and not set(step) & set(".:/") else (name, None)


def split_search(name: str) -> tuple[str, str | None]:
    """Return a method's name without any post-hoc step or `@SEARCH`, and that search."""
    base = split_name(name)[0]
    method, at, search = base.rpartition("@")
    is_in_path = set(search) & set(".:/")
    return (method, search) if at and not is_in_path else (base, None)


def is_own(name: str) -> bool:
    """Return whether this is a user's own method."""
    return split_name(name)[0] not in METHODS


def method_for(name: str) -> Method:
    """Return how a method asks for its fits. For a user's own, the arm has the declared role."""
    base, search = split_search(name)
    return METHODS.get(search or base, baselines.USER_METHOD)


def rank(name: str) -> tuple[int, int]:
    """Its post-hoc step's place, 0 for none; then its place among the methods of its role.

    The lowest is the one that a verdict goes by. Users' methods share the place after the last.
    """
    base, step = split_name(name)
    peers = [other for other, method in METHODS.items() if method.role == method_for(name).role]
    place = len(METHODS) if is_own(name) else peers.index(base)
    return [None, *STEPS, step].index(step), place
