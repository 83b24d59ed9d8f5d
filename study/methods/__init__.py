"""The registry of methods, and the grammar of their names: `METHOD[@SEARCH][+STEP]`."""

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
"""Every built-in method by name. A verdict goes by the first of each role that a study has."""
CHANCE, NO_DROPOUT = "constant", "none+scaled"
"""The methods that a network must beat to have learned, and that dropout must beat to help."""
SLOWER = "none-slow+scaled"
"""The method that replaces `NO_DROPOUT` where it does better on the validation rows."""
FIRST_LEARNED, FIRST_SEARCHED = "concrete-heldout", "search"
"""The methods that a verdict asks for when a study has no learned or no searched one."""
OWN_SEARCHES = tuple(name for name, method in METHODS.items() if method.role == "searched")
"""The searches that can choose the rates of a user's method, as in `FILE.py:CLASS@search`."""


def split_name(name: str) -> tuple[str, str | None]:
    """Return a name's method and its post-hoc step. A plus in a file's path is no step.

    Example:
        >>> split_name("none+scaled"), split_name("fixed")
        (('none', 'scaled'), ('fixed', None))
    """
    base, plus, step = name.rpartition("+")
    return (base, step) if plus and not _is_in_path(step) else (name, None)


def split_search(name: str) -> tuple[str, str | None]:
    """Return a method's name without any post-hoc step or `@SEARCH`, and that search."""
    base = split_name(name)[0]
    method, at, search = base.rpartition("@")
    return (method, search) if at and not _is_in_path(search) else (base, None)


def _is_in_path(ending: str) -> bool:
    return any(mark in ending for mark in ".:/")


def is_own(name: str) -> bool:
    """Return whether this is a user's own method."""
    return split_name(name)[0] not in METHODS


def method_for(name: str) -> Method:
    """Return the `Method` that asks for this name's trainings.

    For a user's own method, that is its search or else `USER_METHOD`. The role that the user
    declared is stored in the arm.
    """
    base, search = split_search(name)
    return METHODS.get(search or base, baselines.USER_METHOD)


def rank(name: str) -> tuple[int, int]:
    """Return a sort key by which a verdict prefers the lowest among methods of one role.

    The key is the post-hoc step's place (0 for none), and then the method's place among those of
    its role. Users' methods share the place after the last.
    """
    base, step = split_name(name)
    peers = [other for other, method in METHODS.items() if method.role == method_for(name).role]
    place = len(METHODS) if is_own(name) else peers.index(base)
    return [None, *STEPS, step].index(step), place
