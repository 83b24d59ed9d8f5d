"""Recognises dropout modules by their types, and dropout rates by their names."""

import inspect
import re
from collections.abc import Iterator
from types import CodeType

import torch
from torch import nn

# Users subclass this base of torch's dropout modules too, and it has no public name.
from torch.nn.modules.dropout import _DropoutNd

from study.dropout.base import Dropout

PlainDropout = _DropoutNd

Form = tuple[int | None, bool]
"""The form of a dropout's masks: the `axes` of `draw_mask`, and whether it is alpha dropout."""

TORCH_LAYERS_WITH_A_RATE = nn.MultiheadAttention, nn.RNNBase
"""The layers that keep a rate as the number `dropout`, and use it only in training mode."""

_FORMS: dict[type[nn.Module], Form] = {
    nn.Dropout: (None, False),
    nn.Dropout1d: (-1, False),
    nn.Dropout2d: (2, False),
    nn.Dropout3d: (-3, False),
    nn.AlphaDropout: (None, True),
    nn.FeatureAlphaDropout: (2, True),
}
_KNOWN_LIBRARIES = ("transformers.", "peft.")
_DROPOUT_CLASS = re.compile("Dropout|DropPath|DropBlock|DropConnect|StochasticDepth")
_STOCHASTIC_DEPTH_CLASS = re.compile("DropPath|StochasticDepth")
_ATTENTION_CLASS = re.compile("Attention|Attn")
_DROPOUT_NAME = re.compile("dropout|pdrop|attn_drop")
_DROPOUT_FUNCTION = re.compile("(feature_)?(alpha_)?dropout([123]d)?")
_VAGUE_NAME = re.compile("p|prob|rate|drop|drop_(p|prob|rate)")


def form_of(module: nn.Module) -> Form | None:
    """Return the form of a dropout module's masks, or None for any other module."""
    if isinstance(module, torch.jit.ScriptModule):
        return None
    for kind, form in _FORMS.items():
        if type(module).forward is kind.forward:
            return form
    if not is_stochastic_depth(module) or _has_children(module):
        return None
    rate = getattr(module, "drop_prob", vars(module).get("p"))
    if isinstance(rate, int | float) and vars(module).get("scale_by_keep", True):
        drops_whole_batch = vars(module).get("mode") == "batch"
        return (0 if drops_whole_batch else 1), False
    return None


def rate_attribute(dropout: nn.Module) -> str:
    """Return the name under which a dropout module keeps its rate."""
    return "drop_prob" if hasattr(dropout, "drop_prob") else "p"


def possible_rates(module: nn.Module) -> list[str]:
    """Return the names of the module's numbers that may be dropout rates, going by those names."""
    if isinstance(module, nn.RNNBase) and module.num_layers == 1:
        return []  # Its dropout lies between layers.
    if isinstance(module, Dropout | nn.Sequential | nn.ModuleList | torch.jit.ScriptModule):
        return []  # A learned rate is added as a child, which a container would then call.
    return [
        name
        for name, value in vars(module).items()
        if type(value) in (int, float)
        and 0 <= value < 1
        and (names_dropout(name) or _VAGUE_NAME.fullmatch(name))
    ]


def names_dropout(attribute: str) -> bool:
    """Return whether the name says dropout, as `attention_dropout` does and `p` does not."""
    return bool(_DROPOUT_NAME.search(attribute))


def is_dropout_module(module: nn.Module) -> bool:
    """Return whether dropout is all that the module does, going by its class."""
    if isinstance(module, PlainDropout):
        return True
    return not _has_children(module) and bool(_DROPOUT_CLASS.search(type(module).__name__))


def is_scripted_dropout(module: nn.Module) -> bool:
    """Return whether the module is a dropout that TorchScript has compiled, rate and all."""
    if not isinstance(module, torch.jit.ScriptModule):
        return False
    return bool(_DROPOUT_CLASS.search(module.original_name))


def is_stochastic_depth(module: nn.Module) -> bool:
    return bool(_STOCHASTIC_DEPTH_CLASS.search(type(module).__name__))


def is_attention(module: nn.Module) -> bool:
    return any(_ATTENTION_CLASS.search(kind.__name__) for kind in type(module).__mro__)


def has_own_code(module: nn.Module) -> bool:
    """Return whether the module's `forward` is Python code from outside torch, and not dropout."""
    if isinstance(module, Dropout | torch.jit.ScriptModule) or is_dropout_module(module):
        return False
    return not type(module).forward.__module__.startswith("torch.")


def is_from_known_library(module: nn.Module) -> bool:
    """Return whether the module comes from transformers or PEFT, whose conventions are known."""
    return type(module).forward.__module__.startswith(_KNOWN_LIBRARIES)


def names_in_methods(module: nn.Module) -> set[str]:
    """Return the attributes and functions that the module's methods mention, once it is built.

    The names come from the methods' code objects, since `convert` must work without an example.
    It then has only a symbolic trace, which follows one path through `forward` and fails on most
    control flow, so it would miss a rate that is used in another branch or another method.
    """
    names: set[str] = set()
    for kind in type(module).__mro__:
        if kind.__module__.startswith("torch."):
            continue
        for name, member in vars(kind).items():
            if name in ("__init__", "__repr__", "extra_repr"):
                continue
            is_getter = isinstance(member, property) and member.fget
            function = inspect.unwrap(member.fget if is_getter else member)
            if inspect.isfunction(function):
                names.update(_names(function.__code__))
    return names


def mentions_dropout_function(module: nn.Module) -> bool:
    """Return whether the module's methods mention a function such as `F.dropout`."""
    names = names_in_methods(module)
    if names.isdisjoint(("F", "functional")):  # Then `dropout` is its attribute, if it has one.
        names -= vars(module).keys()
    names -= {name for name, _ in module.named_children()}
    return any(map(_DROPOUT_FUNCTION.fullmatch, names))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):  # A nested function or a comprehension.
            yield from _names(constant)


def _has_children(module: nn.Module) -> bool:
    return next(module.children(), None) is not None
