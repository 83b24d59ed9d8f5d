"""Records what a model's code does with the rates that its modules keep.

For one pass, each such number is replaced by an equal `WatchedRate`, which notes where it goes.
The pass is real if there is an example (see `probing.py`), and otherwise symbolic.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx, nn

from study.dropout.intercepting import DropoutCall, InterceptDropout, Location, running_module
from study.dropout.kinds import (
    form_of,
    has_own_code,
    is_dropout_module,
    is_from_known_library,
    possible_rates,
    rate_attribute,
)
from study.dropout.modes import in_training_mode

Rate = tuple[nn.Module, str]
"""A module, and the name of its attribute that may be a dropout rate."""


@dataclass
class Usage:
    """A record of what forward passes or traces have shown about a model's rates."""

    has_example: bool
    followed: set[nn.Module] = field(default_factory=set)
    """The modules that have run in training mode without an error."""
    users: dict[Rate, set[nn.Module]] = field(default_factory=dict)
    """The modules that used each rate in any way."""
    calls: dict[Rate, set[Location]] = field(default_factory=dict)
    """The lines that passed each rate to a dropout function."""
    calls_in_evaluation: dict[Rate, set[Location]] = field(default_factory=dict)
    """The lines among `calls` that do so in evaluation mode too."""
    rates_in_code: set[nn.Module] = field(default_factory=set)
    """The modules that drop at a rate that no module keeps."""

    def note_call(self, call: DropoutCall) -> None:
        caller = call.location.module
        if isinstance(call.rate, WatchedRate):
            self.calls.setdefault(call.rate.origin, set()).add(call.location)
            if not caller.training:
                self.calls_in_evaluation.setdefault(call.rate.origin, set()).add(call.location)
        elif isinstance(call.rate, float) and call.drops and has_own_code(caller):
            self.rates_in_code.add(caller)

    def is_passed_in_evaluation(self, rate: Rate) -> bool:
        """Return whether evaluation mode gives the rate to every call that training mode does."""
        return rate in self.calls and self.calls[rate] == self.calls_in_evaluation.get(rate)


def _noting(operation: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: "WatchedRate", *others: Any) -> Any:
        self.note_use()
        return operation(self, *others)

    return method


class WatchedRate(float):
    """A rate that remembers which attribute it is, and notes each module that computes with it."""

    origin: Rate
    usage: Usage | None
    """The record to write to, or None once the pass has ended."""

    def note_use(self) -> None:
        if self.usage is not None and (user := running_module()) is not None:
            self.usage.users.setdefault(self.origin, set()).add(user)

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return float, (self.real,)

    __hash__ = float.__hash__
    __bool__, __float__ = _noting(float.__bool__), _noting(float.__float__)
    __eq__, __ne__ = _noting(float.__eq__), _noting(float.__ne__)
    __lt__, __le__ = _noting(float.__lt__), _noting(float.__le__)
    __gt__, __ge__ = _noting(float.__gt__), _noting(float.__ge__)
    __sub__, __rsub__ = _noting(float.__sub__), _noting(float.__rsub__)
    __mul__, __rmul__ = _noting(float.__mul__), _noting(float.__rmul__)


class WatchCalls(InterceptDropout):
    """An interception of dropout that also notes each watched rate that any torch function gets."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        for value in (*args, *(kwargs or {}).values()):
            if isinstance(value, WatchedRate):
                value.note_use()
        return super().__torch_function__(function, types, args, kwargs)


@contextmanager
def watching_rates(model: nn.Module, usage: Usage) -> Iterator[None]:
    """Replace each number that may be a rate by a `WatchedRate`, and put it back afterwards."""
    swapped = []
    for module in model.modules():
        for name in [rate_attribute(module)] if form_of(module) else possible_rates(module):
            if isinstance(value := vars(module).get(name), int | float):
                vars(module)[name] = watched = WatchedRate(value)
                watched.origin, watched.usage = (module, name), usage
                swapped.append((module, name, value, watched))
    try:
        yield
    finally:
        for module, name, value, watched in swapped:
            vars(module)[name], watched.usage = value, None


@contextmanager
def keeping_attributes(modules: Sequence[nn.Module]) -> Iterator[None]:
    """Undo what a trial pass assigns to these modules, such as a counter or a cache."""
    saved = [(module, dict(vars(module))) for module in modules]
    try:
        yield
    finally:
        for module, attributes in saved:
            vars(module).clear()
            vars(module).update(attributes)


def symbolic_usage(model: nn.Module) -> Usage:
    """Trace each of the user's own modules with `torch.fx`, which needs no example."""
    usage = Usage(has_example=False)

    def record(call: DropoutCall) -> Any:
        usage.note_call(call)
        return call.run_at(0.0)

    def trace(module: nn.Module, training: bool) -> bool:
        try:
            with (
                torch.random.fork_rng([]),
                warnings.catch_warnings(action="ignore"),
                keeping_attributes(list(module.modules())),
                in_training_mode(module, [module] if training else []),
                WatchCalls(record),
            ):
                _OneModuleTracer().trace(module)
        except Exception:  # Control flow stops a symbolic trace in many ways.
            return False
        return True

    with watching_rates(model, usage):
        for module in filter(_needs_tracing, model.modules()):
            if trace(module, training=True):
                usage.followed.add(module)
            trace(module, training=False)
    return usage


def _needs_tracing(module: nn.Module) -> bool:
    if is_dropout_module(module):  # A subclass may apply its rate in a way of its own.
        return form_of(module) is None
    return has_own_code(module) and not is_from_known_library(module)


class _OneModuleTracer(fx.Tracer):
    """A tracer that enters no child, so that untraceable code hides only its own module."""

    proxy_buffer_attributes = True  # Otherwise the trace would really update them.

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True

    def create_arg(self, a: Any) -> Any:
        if isinstance(a, WatchedRate):
            a.note_use()
            return a.real
        return super().create_arg(a)
