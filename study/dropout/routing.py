"""Gives each call of a dropout function a module, so that its rate can be learned like any other.

In `F.dropout(x, 0.5, self.training)` the rate is part of the code. The method that makes the call
is wrapped, and while it runs the call is routed to a new child of its module.
"""

import inspect
from typing import Any

import torch
from torch import nn

from study.dropout.intercepting import (
    ATTENTION,
    DROPOUT_FUNCTIONS,
    DropoutCall,
    InterceptDropout,
    Location,
)
from study.dropout.places import CALL_PREFIX, find_places
from study.dropout.probing import observe_functional_dropout
from study.dropout.sites import Site
from study.dropout.state_keys import allow_missing_rate


class RoutedMethod:
    """A stand-in for one method of one module, which routes its calls of dropout functions."""

    def __init__(self, module: nn.Module, method: str) -> None:
        self.module, self.method = module, method
        self.routes: dict[tuple[tuple[int, ...], str], dict[float, str]] = {}
        """The name of the child that stands for a call, by its lines and function, then rate."""

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self._original())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # Compiled code would hide which line makes a call.
            return torch.compiler.disable(self._run)(*args, **kwargs)
        return self._run(*args, **kwargs)

    def _original(self) -> Any:
        return getattr(type(self.module), self.method).__get__(self.module)

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        with InterceptDropout(self._route):
            return self._original()(*args, **kwargs)

    def _route(self, call: DropoutCall) -> Any:
        module, method, lines, function = call.location
        if module is not self.module or method != self.method:
            return call.run()
        names = self.routes.get((lines, function), {})
        # The rate matters only where one line drops at several rates, as in a loop.
        name = next(iter(names.values())) if len(names) == 1 else names.get(call.rate, "")
        child = getattr(module, name, None)
        if child is None:
            return call.run()
        if function != ATTENTION:
            return child(call.input)
        return call.run_at(child.p if isinstance(child, Site) or child.training else 0.0)


def route_dropout_calls(model: nn.Module, example: Any) -> None:
    """Add a plain dropout module for each observed call whose rate is written in the code."""
    observed = observe_functional_dropout(model, example)
    kept = {(place.holder, place.attribute) for place in find_places(model, observed.usage)[0]}
    for location, rates in observed.rates.items():
        if isinstance(location.module, nn.Sequential | nn.ModuleList):
            continue  # A container would call the new child as one of its layers.
        numbers = [rate for rate in rates if isinstance(rate, float)]
        written = [float(rate) for rate in numbers if getattr(rate, "origin", None) not in kept]
        for rate in dict.fromkeys(written):
            _add_route(location, rate, location in observed.training_only)


def _add_route(location: Location, rate: float, is_training_only: bool) -> None:
    module, method, lines, function = location
    if not isinstance(vars(module).get(method), RoutedMethod):
        vars(module)[method] = RoutedMethod(module, method)
    number = sum(child.startswith(CALL_PREFIX) for child, _ in module.named_children())
    name = f"{CALL_PREFIX}{number}"
    vars(module)[method].routes.setdefault((lines, function), {})[rate] = name
    dropout = DROPOUT_FUNCTIONS[function](rate).train(module.training)
    vars(dropout).update(is_training_only=is_training_only, is_read_by_parent=function == ATTENTION)
    module.add_module(name, dropout)


def settle_routes(model: nn.Module) -> None:
    """Finish a conversion, by restoring the calls that got no learned rate."""
    remove_routes(model)
    for module in model.modules():
        for name, child in module.named_children():
            if name.startswith(CALL_PREFIX):
                allow_missing_rate(child)  # A checkpoint may have been made without an example.


def remove_routes(model: nn.Module) -> dict[str, float]:
    """Remove the routes that lead to plain dropout, and return their rates by the call's place."""
    rates = {}
    for path, module in list(model.named_modules()):
        for routed in [each for each in vars(module).values() if isinstance(each, RoutedMethod)]:
            is_needed = False
            for (lines, _), names in routed.routes.items():
                for name in names.values():
                    child: Any = getattr(module, name, None)
                    if isinstance(child, Site):
                        is_needed = True
                    elif child is not None:
                        method = f"{path or type(module).__name__}.{routed.method}"
                        rates[f"{name} in line {lines[0] + 1} of {method}"] = child.p
                        delattr(module, name)
            if not is_needed:
                del vars(module)[routed.method]
    return rates
