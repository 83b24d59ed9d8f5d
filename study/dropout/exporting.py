"""Turns learned dropout back into torch's own."""

from copy import deepcopy
from typing import Any

from torch import Tensor, nn

from study.dropout.conversion import replaced
from study.dropout.layers import Dropout, working_layers


def to_plain_dropout(model: nn.Module) -> nn.Module:
    """A copy in which each `ConcreteDropout` is torch's own dropout at the learned rate."""
    model = deepcopy(model)
    working = set(working_layers(model).values())
    layers = (module for module in model.modules() if isinstance(module, Dropout))
    return replaced(model, {m: _plain(m) if m in working else m.layer for m in layers})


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


def _plain(wrapper: Dropout) -> nn.Module:
    layer, kind = wrapper.layer, nn.Dropout
    if wrapper.per == "channel" and not isinstance(layer, nn.Linear):
        kind = getattr(nn, f"Dropout{len(layer.kernel_size)}d")
    container = _Lending if wrapper.lends else nn.Sequential
    return container(kind(wrapper.p), layer).train(wrapper.training)
