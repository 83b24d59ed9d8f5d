"""Finds the order in which a network calls its modules."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import fx, nn

from study.dropout.calling import call
from study.dropout.copying import copy_data
from study.dropout.kinds import PlainDropout
from study.dropout.layers import Layer
from study.dropout.modes import evaluating

INPUT_DROPOUT = "input_dropout"
"""The name of a layer's child that `to_plain_dropout` has put before it."""


def observed_calls(model: nn.Module, example: Any) -> list[nn.Module]:
    """Return the calls of one pass in evaluation mode, which leaves running statistics alone."""
    calls: list[nn.Module] = []
    with ExitStack() as hooks, torch.no_grad(), evaluating(model):
        for module in model.modules():
            if isinstance(module, torch.jit.ScriptModule):  # It takes no hook.
                continue
            hook = module.register_forward_pre_hook(lambda called, _: calls.append(called))
            hooks.enter_context(hook)
            if any(vars(child).get("is_training_only") for child in module.children()):
                module.training = True
        call(model, copy_data(example))
    return calls


def inferred_calls(model: nn.Module) -> list[nn.Module]:
    """Return the calls that torch.fx can follow, then the other modules in order of definition."""
    calls: list[nn.Module] = []
    with suppress(Exception):  # Control flow stops a symbolic trace in many ways.
        names = set(vars(model))
        try:
            nodes = _Tracer().trace(model).nodes
        finally:
            for constant in set(vars(model)) - names:  # The tracer parks its constants here.
                delattr(model, constant)
        targets = (node.target for node in nodes if node.op == "call_module")
        calls = [
            part
            for target in targets
            for part in _in_order_of_definition(model.get_submodule(target))
        ]
    seen = set(calls)
    return calls + [module for module in _in_order_of_definition(model) if module not in seen]


class _Tracer(fx.Tracer):
    """A tracer that also records subclasses of torch's layers, where fx would look inside them."""

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        is_layer = isinstance(m, PlainDropout | Layer)
        return is_layer or super().is_leaf_module(m, module_qualified_name)


def _in_order_of_definition(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the module and all of its parts that may run."""
    children = dict(module.named_children())
    if "modules_to_save" in children:  # PEFT calls a copy of the original.
        children.pop("original_module", None)
    if isinstance(module, Layer) and (before := children.pop(INPUT_DROPOUT, None)) is not None:
        yield before
    yield module
    for child in children.values():
        yield from _in_order_of_definition(child)
