"""`to_plain_dropout`, which turns learned dropout back into torch's own."""

import warnings
from itertools import pairwise
from typing import Any, Optional

from torch import Tensor, nn

from study.dropout.conversion import replaced
from study.dropout.copying import copy_model
from study.dropout.layers import Wrapper, dropout_layers, without_idle
from study.dropout.resizing import RESIZE_METHOD
from study.dropout.routing import remove_routes
from study.dropout.saving import freeze_saved_rates
from study.dropout.sites import Site
from study.dropout.state_keys import accept_sequential_keys
from study.dropout.tracing import INPUT_DROPOUT


def to_plain_dropout(model: nn.Module) -> nn.Module:
    """Return a copy of a converted model with torch's own dropout at the learned rates.

    The copy has the classes and keys that the network had before `convert`, so it can be merged,
    scripted and exported. A rate that was learned in place goes back into its dropout. A wrapper's
    rate goes to the dropout directly before it in a `Sequential`, or else to a new child of the
    layer, `input_dropout`. A `ConcreteDropout` that was built by hand becomes `Sequential(dropout,
    layer)`.

    A rate that is written in the model's code, as in `F.dropout(x, 0.5)`, cannot be changed. A
    warning lists the learned rates to write there.

    Args:
        model: A model that `convert` has returned, or one built with `ConcreteDropout`. It is left
            unchanged.

    Returns:
        The copy, which has no learned dropout.

    Example:
        >>> from torch import nn
        >>> from study import convert, to_plain_dropout
        >>> network = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.5), nn.Linear(16, 2))
        >>> plain = to_plain_dropout(convert(network, p=0.25, where="in-place"))
        >>> type(plain[1]) is nn.Dropout, round(plain[1].p, 2)
        (True, 0.25)
    """
    model = copy_model(model)
    working = set(without_idle(dropout_layers(model)).values())
    freeze_saved_rates(model)
    changes: dict[nn.Module, nn.Module] = {}
    for module in model.modules():
        vars(module).pop(RESIZE_METHOD, None)
        if (dropout := vars(module).get("replaced_dropout")) is not None:
            dropout.p = 0.0
            changes[module] = dropout.train(module.training)
    model = replaced(model, changes)

    changes = {}
    for layer in dropout_layers(model).values():
        if isinstance(layer, Site):
            changes |= layer.remove(layer.rate if layer in working else layer.own_rate)
        elif isinstance(layer, Wrapper):
            changes[layer] = _unwrapped(layer, model) if layer in working else layer.layer
    model = replaced(model, changes)
    if rates := remove_routes(model):
        listed = ", ".join(f"{rate:.3g} for {name}" for name, rate in rates.items())
        warnings.warn(
            "The model's code passes its own rates to dropout functions, so the copy drops at "
            f"those. Write the learned ones into the code: {listed}.",
            stacklevel=2,
        )
    return model


def _unwrapped(wrapper: Wrapper, model: nn.Module) -> nn.Module:
    """Return the wrapper's layer, with torch's own dropout on its input."""
    if wrapper.drops_output:
        raise ValueError("The dropout of the built-in dense networks cannot be exported.")
    layer, kind = wrapper.layer, nn.Dropout
    if wrapper.per == "channel" and not isinstance(layer, nn.Linear):
        kind = getattr(nn, f"Dropout{len(layer.kernel_size)}d")
    if not wrapper.keeps_keys:
        container = _ForwardingSequential if wrapper.forwards_attributes else nn.Sequential
        return container(kind(wrapper.p), layer).train(wrapper.training)
    accept_sequential_keys(layer)
    before = _module_before(wrapper, model)
    if type(before) is kind and before.p == 0:
        before.p = wrapper.p
        return layer
    if not hasattr(layer, INPUT_DROPOUT):
        is_transposed = getattr(layer, "transposed", False)
        layer.register_forward_pre_hook(_drop_transposed_input if is_transposed else _drop_input)
    layer.add_module(INPUT_DROPOUT, kind(wrapper.p).train(wrapper.training))
    return layer


def _module_before(wrapper: Wrapper, model: nn.Module) -> nn.Module | None:
    """Return the module that feeds the wrapper and nothing else, if a `Sequential` shows one."""
    uses = [module for _, module in model.named_modules(remove_duplicate=False)]
    for parent in model.modules():
        if isinstance(parent, nn.Sequential) and type(parent).forward is nn.Sequential.forward:
            for first, second in pairwise(parent):
                if second is wrapper and uses.count(first) == uses.count(second) == 1:
                    return first
    return None


# TorchScript compiles these hooks, and needs their types to be those of the layer's `forward`.
def _drop_input(layer: Any, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (layer.input_dropout(inputs[0]),)


def _drop_transposed_input(
    layer: Any,
    inputs: tuple[Tensor, Optional[list[int]]],  # noqa: UP045
) -> tuple[Tensor, Optional[list[int]]]:  # noqa: UP045
    return (layer.input_dropout(inputs[0]),) + inputs[1:]  # noqa: RUF005


class _ForwardingSequential(nn.Sequential):
    """A dropout followed by a layer, to which further arguments and attribute reads are passed."""

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return self[1](self[0](x), *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if not name[:1].isalpha():  # Private names, and the numbers of its own parts.
                raise
            return getattr(self[1], name)


_Lending = _ForwardingSequential  # The name in models that earlier releases pickled.
