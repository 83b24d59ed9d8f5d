"""The order in which a network calls its modules."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import fx, nn

from study.dropout.calling import call
from study.dropout.sampling import evaluating


def observed_calls(model: nn.Module, example: Any) -> list[nn.Module]:
    """From one pass in evaluation mode, which leaves normalisation statistics alone."""
    calls: list[nn.Module] = []
    with ExitStack() as hooks, torch.no_grad(), evaluating(model):
        for module in model.modules():
            hook = module.register_forward_pre_hook(lambda called, _: calls.append(called))
            hooks.enter_context(hook)
        call(model, example)
    return calls


def supposed_calls(model: nn.Module) -> list[nn.Module]:
    """From torch.fx where it can follow the code, and otherwise in the order of definition."""
    calls: list[nn.Module] = []
    with suppress(Exception):  # Control flow stops a symbolic trace in many ways.
        names = set(vars(model))
        try:
            nodes = fx.Tracer().trace(model).nodes
        finally:
            for constant in set(vars(model)) - names:  # The tracer parks its constants here.
                delattr(model, constant)
        targets = (node.target for node in nodes if node.op == "call_module")
        calls = [part for target in targets for part in _defined(model.get_submodule(target))]
    seen = set(calls)
    return calls + [module for module in _defined(model) if module not in seen]


def _defined(module: nn.Module) -> Iterator[nn.Module]:
    return (part for _, part in module.named_modules(remove_duplicate=False))
