"""Chooses the layers that get a wrapper, and the dropout that their wrappers replace."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from torch import nn
from torch.nn.parameter import is_lazy

from study.dropout.kinds import PlainDropout
from study.dropout.layers import Granularity, Layer, Wrapper
from study.dropout.patterns import Patterns, selected
from study.dropout.weights import weight_name

Where = Literal["all", "dropout", "in-place"]

_IMAGE_CHANNELS = 4
"""The most input channels at which a first convolution is taken to read an image."""
_TRANSFORMER_BLOCKS = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)


class Choice(NamedTuple):
    """The arguments of `convert` that say where the rates go."""

    include: Patterns = ()
    exclude: Patterns = ()
    where: Where = "all"
    per: Granularity = "channel"
    tie: Patterns | bool = ()
    leftovers: Literal["learned", "removed"] = "learned"
    """The fate of dropout that no wrapper replaces. It stays as it is if patterns spare a layer."""


class Wrapping(NamedTuple):
    """The changes that give a model its wrappers."""

    wrappers: dict[nn.Module, Wrapper]
    replaced: set[nn.Module]
    """The modules whose dropout the wrappers stand for."""
    leftovers: set[nn.Module]
    """The modules whose dropout, if they have any, is learned in place."""
    skipped: list[str]
    """A note on each layer that was wanted but cannot be wrapped."""


def choose_wrappers(
    model: nn.Module,
    wrap: Callable[..., Wrapper],
    choice: Choice,
    calls: Sequence[nn.Module],
    observed: bool,
) -> Wrapping:
    """Build the wrappers, given the order of the calls and whether that order was observed."""
    names = _candidates(model)
    obstacles = _obstacles(model, names, set(calls) if observed else None)
    order = [module for module in calls if module in names and module not in obstacles]
    fed = _fed_by_dropout(calls, set(order))
    wanted = selected(names, choice.include, choice.exclude)
    skipped = [f"{names[layer][0]} ({why})" for layer, why in obstacles.items() if layer in wanted]
    chosen = [layer for layer in dict.fromkeys(order) if layer in wanted]
    if choice.where == "dropout":
        chosen = [layer for layer in chosen if any(layer in layers for layers in fed.values())]
    if not chosen:
        after = " after a dropout module" if choice.where == "dropout" else ""
        raise ValueError(
            f"The model has no Linear or convolution layer{after} to convert. 'in-place' takes "
            "any dropout that it has."
        )

    wrappers = {}
    for layer in chosen:
        # A dropped channel would be a third of an image.
        on_image = layer is order[0] and getattr(layer, "in_channels", math.inf) <= _IMAGE_CHANNELS
        wrappers[layer] = wrapper = wrap(layer, per="element" if on_image else choice.per)
        wrapper.has_run, wrapper.training = observed, layer.training

    if choice.leftovers == "learned":  # Dropout that feeds an LSTM, say, is then not replaced.
        fed = _fed_by_dropout(calls, {module for module in calls if weight_name(module)})
    replaced = {module for module, layers in fed.items() if layers <= wrappers.keys()}
    if wanted != set(names):  # Patterns have spared some layers, so the other dropout stays.
        return Wrapping(wrappers, replaced, set(), skipped)
    kinds = PlainDropout, nn.MultiheadAttention, nn.RNNBase
    own_dropout: set[nn.Module] = {
        module for module in model.modules() if isinstance(module, kinds)
    }
    if choice.leftovers == "removed":
        return Wrapping(wrappers, own_dropout, set(), skipped)
    for block in model.modules():
        if isinstance(block, _TRANSFORMER_BLOCKS) and block.linear2 in wrappers:
            replaced |= own_dropout & set(block.children())
    # Dropout after the last layer, as on a head's output, has that layer's wrapper before it.
    last = next((module for module in reversed(calls) if weight_name(module)), None)
    if last in wrappers or (last in obstacles and order[-1] in wrappers):
        replaced |= {
            each for each in own_dropout if isinstance(each, PlainDropout) and each not in fed
        }
    return Wrapping(wrappers, replaced, set(model.modules()) - replaced, skipped)


def _candidates(model: nn.Module) -> dict[nn.Module, list[str]]:
    """Return the layers that have no wrapper yet, each with all of its names."""
    wrapped = {module.layer for module in model.modules() if isinstance(module, Wrapper)}
    names: dict[nn.Module, list[str]] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, Layer) and module not in wrapped:
            names.setdefault(module, []).append(name)
    return names


def _obstacles(
    model: nn.Module, names: Mapping[nn.Module, list[str]], called: set[nn.Module] | None
) -> dict[nn.Module, str]:
    """Return the layers that cannot be wrapped, each with the reason."""
    projections = {
        module.out_proj for module in model.modules() if isinstance(module, nn.MultiheadAttention)
    }
    owners: dict[Any, nn.Module] = {}
    found: dict[nn.Module, str] = {}
    for layer in names:
        weight: Any = dict(layer.named_parameters()).get("weight", layer)
        if layer in projections:
            found[layer] = "attention reads its weight directly"
        elif called is not None and layer not in called:
            found[layer] = "the model never calls it"
        elif is_lazy(weight):
            found[layer] = "it is lazy, and needs an example"
        elif (owner := owners.setdefault(weight, layer)) is not layer:
            found[layer] = f"it shares the weight of {names[owner][0]}"
    return found


def _fed_by_dropout(
    calls: Sequence[nn.Module], layers: set[nn.Module]
) -> dict[nn.Module, set[nn.Module]]:
    """Return, for each plain dropout module, the layers that are next to run after it."""
    fed: dict[nn.Module, set[nn.Module]] = {}
    waiting: list[nn.Module] = []
    for module in calls:
        if isinstance(module, PlainDropout):
            waiting.append(module)
        elif module in layers:
            while waiting:
                fed.setdefault(waiting.pop(), set()).add(module)
    return fed
