"""Turns learned dropout back into torch's own."""

from copy import deepcopy
from typing import Any

from torch import Tensor, nn

from study.dropout.conversion import replaced
from study.dropout.layers import Wrapper, dropout_layers, working_layers
from study.dropout.sites import Site
from study.dropout.state_keys import hide_child


def to_plain_dropout(model: nn.Module) -> nn.Module:
    """A copy with plain dropout at the learned rates, and a converted model's original keys."""
    model = deepcopy(model)
    working = set(working_layers(model).values())
    changes: dict[nn.Module, nn.Module] = {}
    for layer in dropout_layers(model).values():
        if isinstance(layer, Site):
            changes |= layer.remove(layer.rate if layer in working else layer.own_rate)
        elif isinstance(layer, Wrapper):
            changes[layer] = _plain(layer) if layer in working else layer.layer
    return replaced(model, changes)


class _Lending(nn.Sequential):
    """For a layer whose parent reads its attributes, or passes it further arguments."""

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return self[1](self[0](x), *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if not name[:1].isalpha():  # Private names, and the numbers of its own parts.
                raise
            return getattr(self[1], name)


def _plain(wrapper: Wrapper) -> nn.Module:
    if wrapper.drops_output:
        raise ValueError("The dropout of the built-in dense networks cannot be exported.")
    layer, kind = wrapper.layer, nn.Dropout
    if wrapper.per == "channel" and not isinstance(layer, nn.Linear):
        kind = getattr(nn, f"Dropout{len(layer.kernel_size)}d")
    container = _Lending if wrapper.lends else nn.Sequential
    pair = container(kind(wrapper.p), layer).train(wrapper.training)
    if wrapper.keeps_keys:
        hide_child(pair, "1")
    return pair
