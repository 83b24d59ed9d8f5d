"""Puts learned dropout into any network."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Literal, NamedTuple

from torch import nn
from torch.nn.modules.dropout import _DropoutNd as PlainDropout
from torch.nn.parameter import is_lazy

from study.dropout.layers import ConcreteDropout, Dropout, Granularity, Layer
from study.dropout.tracing import observed_calls, supposed_calls

Patterns = str | Sequence[str]
Where = Literal["all", "dropout"]

_IMAGE_CHANNELS = 4


class Choice(NamedTuple):
    """Which layers get dropout. See `convert`."""

    include: Patterns = ()
    exclude: Patterns = ()
    where: Where = "all"
    per: Granularity = "channel"


def convert(
    model: nn.Module,
    p: float = 0.1,
    *,
    include: Patterns = (),
    exclude: Patterns = (),
    where: Where = "all",
    temperature: float = 0.1,
    per: Granularity = "channel",
    example: Any = None,
) -> nn.Module:
    """A copy with `ConcreteDropout` on its Linear and convolution layers.

    The dropout that this replaces is removed, so in evaluation mode the output is unchanged. A
    layer that cannot take dropout is skipped with a warning.

    Args:
        p: The starting rate.
        include: Shell-style patterns for the names of layers, or of their parents. By default all.
        exclude: Patterns for layers to leave as they are, with the dropout before them.
        where: "dropout" converts only the layers that come after a dropout module today.
        per: Whether convolutions lose channels or elements. An image loses only elements.
        example: An input, or a tuple of them. With it, the layers' order and which of them are
            called are observed, and not inferred.
    """
    layer = partial(ConcreteDropout, p=p, temperature=temperature)
    converted, skipped = rewire(
        deepcopy(model), layer, Choice(include, exclude, where, per), example
    )
    if skipped:
        warnings.warn(f"convert skipped {'; '.join(skipped)}.", stacklevel=2)
    return converted


def rewire(
    model: nn.Module,
    wrap: Callable[..., Dropout],
    choice: Choice,
    example: Any = None,
    keep_plain_dropout: bool = False,
) -> tuple[nn.Module, list[str]]:
    """Wrap the chosen layers in place. Returns the model, and why layers were skipped."""
    if choice.where not in ("all", "dropout"):
        raise ValueError(f"where must be 'all' or 'dropout', not {choice.where!r}.")
    calls = supposed_calls(model) if example is None else observed_calls(model, example)
    names = _candidates(model)
    obstacles = _obstacles(model, names, None if example is None else set(calls))
    order = [module for module in calls if module in names and module not in obstacles]
    fed = _fed_by_dropout(calls, set(order))
    wanted = _matching(names, choice.include) if choice.include else set(names)
    wanted -= _matching(names, choice.exclude)
    skipped = [f"{names[layer][0]} ({why})" for layer, why in obstacles.items() if layer in wanted]
    chosen = [layer for layer in dict.fromkeys(order) if layer in wanted]
    if choice.where == "dropout":
        chosen = [layer for layer in chosen if any(layer in layers for layers in fed.values())]
    if not chosen:
        after = " after a dropout module" * (choice.where == "dropout")
        raise ValueError(f"The model has no Linear or convolution layer{after} to convert.")

    changes: dict[nn.Module, nn.Module] = {}
    for layer in chosen:
        # A dropped channel would be a third of an image.
        on_image = layer is order[0] and getattr(layer, "in_channels", 99) <= _IMAGE_CHANNELS
        changes[layer] = wrapper = wrap(layer, per="element" if on_image else choice.per)
        wrapper.has_run, wrapper.training = example is not None, layer.training
    if not keep_plain_dropout:
        changes |= _removals(model, fed, set(chosen), everything=wanted == set(names))
    _disable_fused_paths(model)
    return replaced(model, changes), skipped


def _candidates(model: nn.Module) -> dict[nn.Module, list[str]]:
    """The layers that have no learned dropout yet, each with all its names."""
    wrapped = {module.layer for module in model.modules() if isinstance(module, Dropout)}
    names: dict[nn.Module, list[str]] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, Layer) and module not in wrapped:
            names.setdefault(module, []).append(name)
    return names


def _obstacles(
    model: nn.Module, names: Mapping[nn.Module, list[str]], called: set[nn.Module] | None
) -> dict[nn.Module, str]:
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


def _matching(names: Mapping[nn.Module, list[str]], patterns: Patterns) -> set[nn.Module]:
    found: set[nn.Module] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        forms = pattern, f"{pattern}.*"
        matches = {
            m for m, paths in names.items() if any(fnmatchcase(n, f) for n in paths for f in forms)
        }
        if not matches:
            known = ", ".join(first for first, *_ in list(names.values())[:20])
            raise ValueError(f"The pattern '{pattern}' matches no layer. They begin: {known}.")
        found |= matches
    return found


def _fed_by_dropout(
    calls: Sequence[nn.Module], layers: set[nn.Module]
) -> dict[nn.Module, set[nn.Module]]:
    """For each plain dropout module, the layers that are next to run after it."""
    fed: dict[nn.Module, set[nn.Module]] = {}
    waiting: list[nn.Module] = []
    for module in calls:
        if isinstance(module, PlainDropout):
            waiting.append(module)
        elif module in layers:
            while waiting:
                fed.setdefault(waiting.pop(), set()).add(module)
    return fed


def _removals(
    model: nn.Module,
    fed: Mapping[nn.Module, set[nn.Module]],
    chosen: set[nn.Module],
    everything: bool,
) -> dict[nn.Module, nn.Module]:
    """Where no pattern spares a layer, no old dropout stays: not even attention's or an RNN's."""
    plain = [module for module in model.modules() if isinstance(module, PlainDropout)]
    for module in model.modules() if everything else ():
        if isinstance(module, nn.MultiheadAttention | nn.RNNBase):
            module.dropout = 0.0
    removed = [m for m in plain if everything or (m in fed and fed[m] <= chosen)]
    return {module: _stand_in(module) for module in removed}


def _stand_in(dropout: nn.Module) -> nn.Module:
    identity = nn.Identity().train(dropout.training)
    vars(identity)["p"] = 0.0  # Some parents read the rate and apply it themselves.
    return identity


def _disable_fused_paths(model: nn.Module) -> None:
    """In evaluation mode, torch's Transformer would read the weights and skip the wrappers."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        elif isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False


def replaced(model: nn.Module, changes: Mapping[nn.Module, nn.Module]) -> nn.Module:
    for parent in list(model.modules()):
        for name, child in parent._modules.items():  # `named_children` hides a repeated one.
            if child is not None and child in changes:
                parent._modules[name] = changes[child]
    return changes.get(model, model)
