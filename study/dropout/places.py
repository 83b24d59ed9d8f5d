"""Finds the dropout that a network already has: as modules, and as numbers that its code uses.

With an example, a real forward pass shows which numbers are rates. Without one, a symbolic trace
may miss a branch, so a number that is named like a rate also counts if one of its module's methods
reads it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from torch import nn

from study.dropout import kinds
from study.dropout.base import Dropout
from study.dropout.usage import Usage

CALL_PREFIX = "dropout_call_"
"""The prefix of the names of the modules that stand for calls of dropout functions."""
RATE_IN_CODE = "its code calls dropout at a rate that it does not keep"
NOT_FOLLOWED = "without example=, any call of F.dropout in its code may be missed"

_ATTENTION_DROPOUTS = ("dropout", "attn_dropout", "attention_dropout", "attn_drop")


class Place(NamedTuple):
    """One dropout of a network, and where its rate is kept."""

    name: str
    holder: nn.Module
    """The dropout module, or the module that keeps the number."""
    attribute: str
    """The name of the holder's attribute that has the rate."""
    form: kinds.Form | None = None
    """For a dropout module, the axes that its masks vary along, and whether it is alpha dropout."""
    reader: nn.Module | None = None
    """The module whose own code passes the rate to a dropout function, if any does."""
    is_training_only: bool = False
    """Whether it stands for a call that the reader makes only in training mode."""
    needs_training_mode: bool = True
    """Whether the reader passes the number on only in training mode."""

    @property
    def rate(self) -> float:
        return float(getattr(self.holder, self.attribute))


def find_places(model: nn.Module, usage: Usage) -> tuple[list[Place], dict[str, str]]:
    """Return the places whose rate can be learned, and the reason why each other one cannot be."""
    parents = {child: parent for parent in model.modules() for child in parent.children()}
    places, obstacles = [], {}
    not_followed: dict[type, str] = {}
    for name, module in model.named_modules():
        if isinstance(module, Dropout):
            continue
        if kinds.form_of(module):
            places.append(_place_of_module(name, module, parents.get(module), usage))
        elif kinds.is_scripted_dropout(module):
            obstacles[name] = "it is scripted, so its rate is fixed"
        elif kinds.is_stochastic_depth(module):
            obstacles[name] = "a stochastic depth of an unknown kind"
        else:
            numbers = list(_places_of_numbers(name, module, usage))
            places += numbers
            if module in usage.rates_in_code or (not numbers and _may_call_dropout(module, usage)):
                obstacles[name or "the model"] = RATE_IN_CODE
            elif _is_unknown(module, usage):
                not_followed.setdefault(type(module), name or "the model")
    obstacles |= dict.fromkeys(not_followed.values(), NOT_FOLLOWED)
    obstacles |= {place.name: "it drops everything" for place in places if place.rate >= 1}
    return [place for place in places if place.rate < 1], obstacles


def _may_call_dropout(module: nn.Module, usage: Usage) -> bool:
    """Return whether the module may call dropout where the trace did not go, as in a branch."""
    if usage.has_example or not kinds.mentions_dropout_function(module):
        return False
    has_traced_call = any(call.module is module for each in usage.calls.values() for call in each)
    return not (has_traced_call or kinds.is_from_known_library(module))


def _is_unknown(module: nn.Module, usage: Usage) -> bool:
    """Return whether the module has code of the user's that neither a pass nor a trace followed."""
    if usage.has_example or module in usage.followed:
        return False
    return kinds.has_own_code(module) and not kinds.is_from_known_library(module)


def _place_of_module(name: str, module: nn.Module, parent: nn.Module | None, usage: Usage) -> Place:
    """Return a dropout module's place. Its parent may call it, or only read its rate."""
    attribute = kinds.rate_attribute(module)
    is_training_only = vars(module).get("is_training_only", False)
    is_read = vars(module).get("is_read_by_parent") or (
        parent in usage.users.get((module, attribute), ())
    )
    if parent is not None and not is_read:
        is_read = _may_read_rate(parent, name.rpartition(".")[2], usage)
    reader = parent if is_read or is_training_only else None
    calls = usage.calls.get((module, attribute), set())
    always_passed = any(call.module is parent for call in calls) and (
        usage.is_passed_in_evaluation((module, attribute))
    )
    form = kinds.form_of(module)
    return Place(name, module, attribute, form, reader, is_training_only, not always_passed)


def _may_read_rate(parent: nn.Module, child: str, usage: Usage) -> bool:
    """Return whether code that no pass has followed may read the rate of this dropout module."""
    is_followed = parent in usage.followed
    is_attention = child in _ATTENTION_DROPOUTS and kinds.is_attention(parent)
    if is_attention and kinds.has_own_code(parent) and not is_followed:
        return True
    if usage.has_example or (is_followed and "p" in vars(parent)):
        return False
    return {child, "p"} <= kinds.names_in_methods(parent)


def _places_of_numbers(name: str, module: nn.Module, usage: Usage) -> Iterator[Place]:
    """Yield the places of the rates that the module keeps as plain numbers."""
    for attribute in kinds.possible_rates(module):
        if _is_rate(module, attribute, usage):
            path = f"{name}.{attribute}".lstrip(".")
            needs_training_mode = _needs_training_mode(module, attribute, usage)
            yield Place(
                path, module, attribute, reader=module, needs_training_mode=needs_training_mode
            )


def _is_rate(module: nn.Module, attribute: str, usage: Usage) -> bool:
    """Return whether a number that may be a dropout rate, going by its name, really is one."""
    rate, value = (module, attribute), getattr(module, attribute)
    if isinstance(module, kinds.TORCH_LAYERS_WITH_A_RATE) and attribute == "dropout":
        return True
    if rate in usage.calls:
        return True
    if not kinds.names_dropout(attribute):
        # `if self.p > 0` hides the call at a rate of 0. `convert` tries it on the example.
        if usage.has_example:
            return value == 0 and rate in usage.users
        return _is_vaguely_named_rate(module, attribute, usage)
    if rate in usage.users:
        return True
    if usage.has_example and module in usage.followed:
        return False
    return attribute in kinds.names_in_methods(module)


def _is_vaguely_named_rate(module: nn.Module, attribute: str, usage: Usage) -> bool:
    """Judge a number such as `p` that a symbolic trace has not seen reach a dropout function."""
    if attribute not in kinds.names_in_methods(module):
        return False
    if not kinds.mentions_dropout_function(module):
        return False
    has_another_use = module in usage.followed and (module, attribute) in usage.users
    return not has_another_use or _may_call_dropout(module, usage)


def _needs_training_mode(module: nn.Module, attribute: str, usage: Usage) -> bool:
    """Return whether the module applies this rate only in training mode.

    That mode is avoided where it can be, since it also turns on LayerDrop and the like.
    """
    if isinstance(module, kinds.TORCH_LAYERS_WITH_A_RATE):
        return True
    if kinds.is_from_known_library(module) and module not in usage.followed:
        return kinds.is_attention(module)
    return not usage.is_passed_in_evaluation((module, attribute))
