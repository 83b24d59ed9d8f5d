"""Interception of the calls that a module's own code makes to torch's dropout functions."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import nn
from torch.overrides import TorchFunctionMode

ATTENTION = "scaled_dot_product_attention"

DROPOUT_FUNCTIONS: dict[str, type[nn.Module]] = {
    "dropout": nn.Dropout,
    "dropout1d": nn.Dropout1d,
    "dropout2d": nn.Dropout2d,
    "dropout3d": nn.Dropout3d,
    "feature_dropout": nn.Dropout2d,
    "alpha_dropout": nn.AlphaDropout,
    "feature_alpha_dropout": nn.FeatureAlphaDropout,
    ATTENTION: nn.Dropout,
}
"""The functions that take a dropout rate, each with the module that draws the same masks."""


class Location(NamedTuple):
    """The line of a module's method that calls a dropout function, itself or through a helper."""

    module: nn.Module
    method: str
    lines: tuple[int, ...]
    """The line in the method, and then in each helper, counted from the start of each."""
    function: str


class DropoutCall(NamedTuple):
    """One call of a dropout function, which has not been carried out yet."""

    location: Location
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @property
    def input(self) -> Any:
        """The tensor to drop from. Attention has no such single input."""
        return self._argument(0, "input")

    @property
    def rate(self) -> Any:
        """The rate as it was passed: a number or a `LiveRate`."""
        if self.location.function == ATTENTION:
            return self._argument(4, "dropout_p") or 0.0
        return self._argument(1, "p")

    @property
    def drops(self) -> bool:
        """Whether the call, as it was made, would drop anything."""
        is_on = self.location.function == ATTENTION or self._argument(2, "training", "train")
        return bool(is_on and self.rate > 0)

    def run(self) -> Any:
        """Carry out the call as it was made."""
        return self.function(*self.args, **self.kwargs)

    def run_at(self, rate: Any) -> Any:
        """Carry out the call as in training mode, at another rate."""
        if self.location.function != ATTENTION:
            return self.function(self.input, rate, True)
        if len(self.args) > 4:
            return self.function(*self.args[:4], rate, *self.args[5:], **self.kwargs)
        return self.function(*self.args, **{**self.kwargs, "dropout_p": rate})

    def _argument(self, position: int, *names: str) -> Any:
        if position < len(self.args):
            return self.args[position]
        return next((self.kwargs[name] for name in names if name in self.kwargs), None)


class InterceptDropout(TorchFunctionMode):
    """A context in which `handle` is called in place of each dropout function."""

    def __init__(self, handle: Callable[[DropoutCall], Any]) -> None:
        super().__init__()
        self.handle = handle

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name = getattr(function, "__name__", "").removesuffix("_")
        location = _locate(name) if name in DROPOUT_FUNCTIONS else None
        if location is None:
            return function(*args, **(kwargs or {}))
        call = DropoutCall(location, function, args, kwargs or {})
        is_in_place = function.__name__.endswith("_") or call.kwargs.get("inplace")
        if not is_in_place:
            return self.handle(call)
        # The caller may ignore what is returned. The clone keeps what a rate's gradient needs.
        on_clone = call._replace(args=(call.input.clone(), *args[1:]))
        return call.input.copy_(self.handle(on_clone))


def running_module() -> nn.Module | None:
    """Return the innermost module that has a method on the call stack."""
    location = _locate("")
    return None if location is None else location.module


def _locate(function: str) -> Location | None:
    """Return the location in the innermost module that has a method on the call stack."""
    frame = inspect.currentframe()
    lines: tuple[int, ...] = ()
    while frame is not None:
        code = frame.f_code
        if not frame.f_globals.get("__name__", "").startswith(("torch.", "study.dropout.")):
            lines = (frame.f_lineno - code.co_firstlineno, *lines)
        owner = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        if isinstance(owner, nn.Module) and hasattr(type(owner), code.co_name):
            return Location(owner, code.co_name, lines, function)
        frame = frame.f_back
    return None
