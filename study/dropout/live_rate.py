"""A stand-in for a dropout rate that a network keeps as a number, as attention and RNNs do."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from study.dropout.base import Dropout
from study.dropout.operations import OPERATIONS


def _arithmetic(
    operation: Callable[[Any, Any], Any],
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return a binary operator and its reflection, which both read the rate as a float."""
    return lambda a, b: operation(float(a), b), lambda a, b: operation(b, float(a))


def _comparison(operation: Callable[[Any, Any], bool]) -> Callable[..., bool]:
    def compare(self: "LiveRate", other: Any) -> bool:
        # Checks against 0 and 1 come with every call, and should not wait for a GPU.
        # Any rate between the two gives the same answer.
        is_outside_range = isinstance(other, int | float) and not 0 < other < 1
        return operation(0.5 if is_outside_range else float(self), other)

    return compare


class LiveRate:
    """An object that acts as a layer's current rate in arithmetic and comparisons.

    When it is passed to one of torch's dropout functions, the layer draws the mask instead, so the
    rate gets a gradient. It cannot subclass float, since torch would then never call its
    `__torch_function__`.
    """

    def __init__(self, layer: Dropout) -> None:
        self.layer = layer

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        layer = next(each.layer for each in (*args, *kwargs.values()) if isinstance(each, cls))
        operation = OPERATIONS.get(function.__name__.removesuffix("_"))
        if operation and layer.masks != "off":
            layer.has_run = True
            return operation(layer, function, *args, **kwargs)

        def plain(value: Any) -> Any:
            if not isinstance(value, cls):
                return value
            return 0.0 if operation else float(value)  # The layer's masks are off.

        return function(*map(plain, args), **{name: plain(each) for name, each in kwargs.items()})

    def __float__(self) -> float:
        rate: float = self.layer.as_number  # Only a `Site` makes a `LiveRate`.
        return rate

    def __repr__(self) -> str:
        return repr(float(self))

    def __format__(self, form: str) -> str:
        return format(float(self), form)

    __hash__ = object.__hash__
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
