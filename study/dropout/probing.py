"""Finds out, by running a model, what dropout its own code applies in training mode.

A module's training flag can do more than turn on dropout: it skips layers in BART and masks
frames in wav2vec2. So the calls are observed here, and can then be repeated without the flag.
"""

import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from study.dropout.base import Dropout
from study.dropout.calling import call
from study.dropout.copying import copy_data
from study.dropout.intercepting import DropoutCall, InterceptDropout, Location
from study.dropout.kinds import (
    PlainDropout,
    form_of,
    has_own_code,
    is_dropout_module,
    is_from_known_library,
    possible_rates,
)
from study.dropout.modes import evaluating, forcing, in_training_mode
from study.dropout.usage import Usage, WatchCalls, keeping_attributes, watching_rates


class Pass(NamedTuple):
    """The result of one forward pass with all dropout suppressed."""

    output: Any
    calls: list[DropoutCall]
    """The calls of dropout functions, with their rates and flags but without their tensors."""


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
    usage: Usage
    """A record of what the code did with the rates that its modules keep."""


def observe_functional_dropout(model: nn.Module, example: Any) -> FunctionalDropout:
    """Run the model in evaluation mode, then with each module that may drop in training mode."""
    usage = Usage(has_example=True)
    plain = pass_without_dropout(model, example, usage=usage)
    calls = list(plain.calls)
    callers = {each.location.module for each in calls}
    candidates = [module for module in model.modules() if _may_drop(module, callers)]
    rates: dict[Location, list[Any]] = {}
    for level in nesting_levels(candidates):
        try:
            seen = pass_without_dropout(model, example, level, usage).calls
            usage.followed |= level
            dropping = [each for each in seen if each.drops]
        except Exception:  # Training mode may need targets, which an example does not have.
            seen = plain.calls
            dropping = [each for each in seen if each.rate > 0]
        calls += seen
        for each in dropping:
            if each.location.module in level and has_own_code(each.location.module):
                rates.setdefault(each.location, []).append(each.rate)
    training_only = rates.keys() - {each.location for each in plain.calls}
    callers = {each.location.module for each in calls}
    return FunctionalDropout(rates, training_only, callers, plain.output, usage)


def pass_without_dropout(
    model: nn.Module, example: Any, training: Collection[nn.Module] = (), usage: Usage | None = None
) -> Pass:
    """Make one pass with only these modules in training mode, and keep torch's random state."""
    calls: list[DropoutCall] = []
    noted = Usage(has_example=True) if usage is None else usage

    def without_tensors(value: Any) -> Any:
        return None if isinstance(value, torch.Tensor) and value.ndim else value

    def record(each: DropoutCall) -> Any:
        noted.note_call(each)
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
        undoing_updates(training),
        watching_rates(model, noted),
        intercepting(WatchCalls(record)),
    ):
        output = call(model, inputs)
    return Pass(copy_data(output), calls)


@contextmanager
def intercepting(mode: InterceptDropout) -> Iterator[None]:
    """Enter the mode with `torch.compile` off, since compiled code hides who calls what."""
    with ExitStack() as contexts:
        if "torch._dynamo" in sys.modules:  # Otherwise nothing is compiled, and it loads slowly.
            contexts.enter_context(torch.compiler.set_stance("force_eager"))
        contexts.enter_context(mode)
        yield


def nesting_levels(modules: list[nn.Module]) -> list[set[nn.Module]]:
    """Split the modules into groups in which none contains another, the outermost first.

    The groups are put in training mode one at a time, since in that mode a parent may skip a child.
    """
    depths = dict.fromkeys(modules, 0)
    for module in modules:
        for part in module.modules():
            if part in depths and part is not module:
                depths[part] += 1
    return [
        {module for module in modules if depths[module] == depth}
        for depth in sorted(set(depths.values()))
    ]


def _may_drop(module: nn.Module, callers: Collection[nn.Module]) -> bool:
    """Return whether training mode may make the module's own code apply dropout."""
    if is_dropout_module(module):  # A subclass may apply its rate in a way of its own.
        return form_of(module) is None and not isinstance(module, Dropout)
    if not has_own_code(module):
        return False
    if not is_from_known_library(module) or module in callers or possible_rates(module):
        return True
    return any(isinstance(child, Dropout | PlainDropout) for child in module.children())


@contextmanager
def undoing_updates(modules: Collection[nn.Module]) -> Iterator[None]:
    """Undo what training mode does to these modules' counters, statistics and codebooks."""
    saved: list[tuple[nn.Module, str, torch.Tensor, torch.Tensor]] = []
    for module in modules:
        is_user_code = not is_from_known_library(module)
        for part in [module, *module.children()] if is_user_code else [module]:
            parameters = part.named_parameters(recurse=False) if is_user_code else ()
            for name, tensor in (*part.named_buffers(recurse=False), *parameters):
                if not nn.parameter.is_lazy(tensor):
                    saved.append((part, name, tensor, tensor.clone()))
    try:
        with keeping_attributes(list(modules)):
            yield
    finally:
        for part, name, tensor, values in saved:
            if getattr(part, name) is not tensor:
                setattr(part, name, tensor)
            tensor.data.copy_(values)
