"""Finds out, by running a model, what dropout its own code applies in training mode.

A module's training flag can do more than turn on dropout: it skips layers in BART and masks
frames in wav2vec2. So the calls are observed here, and can then be repeated without the flag.
"""

import re
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.modules.dropout import _DropoutNd as PlainDropout

from study.dropout.calling import call
from study.dropout.copying import copy_data
from study.dropout.intercepting import DropoutCall, InterceptDropout, Location
from study.dropout.layers import Dropout
from study.dropout.modes import evaluating, forcing, in_training_mode
from study.dropout.places import mentions_dropout

_DROPOUT_CLASS = re.compile("Dropout|DropPath|DropBlock|DropConnect|StochasticDepth")


class Pass(NamedTuple):
    """What one forward pass with all dropout suppressed has shown."""

    output: Any
    calls: list[DropoutCall]
    """They hold rates and flags, but no tensors."""


class FunctionalDropout(NamedTuple):
    """The dropout that a model applies by calling functions."""

    rates: dict[Location, list[Any]]
    """For each line that drops in training mode, the rates that it passes."""
    training_only: set[Location]
    """The lines among them that evaluation mode never reaches."""
    callers: set[nn.Module]
    """The modules that call a dropout function, even at a rate of 0."""
    plain_output: Any
    """The model's output in evaluation mode."""


def is_dropout_module(module: nn.Module) -> bool:
    """Whether dropout is all that the module does, going by its class."""
    if isinstance(module, PlainDropout):
        return True
    return not module._modules and bool(_DROPOUT_CLASS.search(type(module).__name__))


def has_own_code(module: nn.Module) -> bool:
    """Whether it runs Python code, and is neither one of torch's layers nor a dropout module."""
    if isinstance(module, Dropout | torch.jit.ScriptModule) or is_dropout_module(module):
        return False
    return not type(module).forward.__module__.startswith("torch.")


def observe_functional_dropout(model: nn.Module, example: Any) -> FunctionalDropout:
    """Runs the model in evaluation mode, and then with its dropout's callers in training mode."""
    plain = pass_without_dropout(model, example)
    calls = list(plain.calls)
    callers = {each.location.module for each in calls}
    suspects = [
        module
        for module in model.modules()
        if has_own_code(module) and (module in callers or mentions_dropout(module))
    ]
    rates: dict[Location, list[Any]] = {}
    for level in nesting_levels(suspects):
        try:
            seen = pass_without_dropout(model, example, level).calls
            dropping = [each for each in seen if each.drops]
        except Exception:  # Training mode may need targets, which an example does not have.
            seen = plain.calls
            dropping = [each for each in seen if each.rate > 0]
        calls += seen
        for each in dropping:
            if each.location.module in level:
                rates.setdefault(each.location, []).append(each.rate)
    training_only = rates.keys() - {each.location for each in plain.calls}
    callers = {each.location.module for each in calls}
    return FunctionalDropout(rates, training_only, callers, plain.output)


def pass_without_dropout(
    model: nn.Module, example: Any, training: Collection[nn.Module] = ()
) -> Pass:
    """One pass with only these modules in training mode. Torch's random state is left alone."""
    calls: list[DropoutCall] = []

    def without_tensors(value: Any) -> Any:
        return None if isinstance(value, torch.Tensor) and value.ndim else value

    def record(each: DropoutCall) -> Any:
        args = [without_tensors(value) for value in each.args]
        kwargs = {name: without_tensors(value) for name, value in each.kwargs.items()}
        calls.append(each._replace(args=args, kwargs=kwargs))
        return each.run_at(0.0)

    gpus = {weight.device for weight in model.parameters() if weight.is_cuda}
    inputs = copy_data(example)
    with (
        torch.no_grad(),
        torch.random.fork_rng(list(gpus)),
        evaluating(model),
        forcing(model, "off"),
        in_training_mode(model, training),
        _keeping_buffers(training),
        intercepting(InterceptDropout(record)),
    ):
        output = call(model, inputs)
    return Pass(copy_data(output), calls)


@contextmanager
def intercepting(mode: InterceptDropout) -> Iterator[None]:
    """Enters the mode with `torch.compile` off, since compiled code hides who calls what."""
    with ExitStack() as contexts:
        if "torch._dynamo" in sys.modules:  # Otherwise nothing is compiled, and it loads slowly.
            contexts.enter_context(torch.compiler.set_stance("force_eager"))
        contexts.enter_context(mode)
        yield


def nesting_levels(modules: list[nn.Module]) -> list[set[nn.Module]]:
    """Groups in which no module contains another, since in training mode it might skip it."""
    depths = dict.fromkeys(modules, 0)
    for module in modules:
        for part in module.modules():
            if part in depths and part is not module:
                depths[part] += 1
    return [{m for m in modules if depths[m] == depth} for depth in sorted(set(depths.values()))]


@contextmanager
def _keeping_buffers(modules: Collection[nn.Module]) -> Iterator[None]:
    """Undoes what training mode does to the modules' own running statistics."""
    saved = [
        (module, name, buffer, buffer.clone())
        for module in modules
        for name, buffer in module.named_buffers(recurse=False)
    ]
    try:
        yield
    finally:
        for module, name, buffer, values in saved:
            setattr(module, name, buffer)
            if not torch.equal(buffer, values):
                buffer.copy_(values)
