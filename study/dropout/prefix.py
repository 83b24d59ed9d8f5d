"""Computes the part of a network before its first dropout once for all samples of one input.

The first pass stores what each module returns until something random happens. Later passes get
those outputs back without running the modules. The masks are the same as without it.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from study.dropout.base import Dropout
from study.dropout.calling import tensors
from study.dropout.copying import copy_data
from study.dropout.other_generators import OtherGenerators

T = TypeVar("T")
_Handler = Callable[[nn.Module, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""A function that is called in place of a module, with the module, its `forward` and arguments."""
_SCALARS = bool, int, float, str, type(None)


def passes_sharing_prefix(
    model: nn.Module, run: Callable[[], T], count: int, verify: bool = True
) -> Iterator[T]:
    """Yield the results of `count` calls of `run`.

    Args:
        model: The model that `run` calls.
        run: Makes one forward pass of the model without gradients, always on the same input.
        count: The number of passes.
        verify: Whether to run the second pass in full too, and share only the modules that repeat
            their output in it and change nothing else. A user's code needs this check.
    """
    if count <= (2 if verify else 1) or not is_observable(model):
        for _ in range(count):
            yield run()
        return
    prefix = _Prefix(model, OtherGenerators(model) if verify else None)
    yield prefix.record(run)
    for number in range(1, count):
        yield prefix.repeat(run, verifying=verify and number == 1)


def is_observable(model: nn.Module) -> bool:
    """Return whether the modules run as plain Python, and are neither scripted nor compiled."""
    return not any(
        isinstance(module, torch.jit.ScriptModule)
        or "_orig_mod" in module._modules
        or module._compiled_call_impl is not None
        for module in model.modules()
    )


def has_hooks(module: nn.Module) -> bool:
    """Return whether the module has a forward hook or a forward pre-hook."""
    return bool(module._forward_hooks or module._forward_pre_hooks)


def attributes_of(model: nn.Module) -> list[object]:
    """Return a summary that changes when a pass sets an attribute or adds to a list."""
    summary: list[object] = []
    for module in model.modules():
        if isinstance(module, Dropout):  # It notes the size of each mask.
            continue
        for value in (*vars(module).values(), *module.buffers(recurse=False)):
            if isinstance(value, _SCALARS):
                summary.append(value)
            elif isinstance(value, list | dict | set | deque):
                summary.append((id(value), len(value)))
            else:
                summary.append(id(value))
    return summary


def are_equal(first: Any, second: Any) -> bool:
    """Return whether two structures hold the same tensors."""
    ours, theirs = tensors(first), tensors(second)
    return len(ours) == len(theirs) and all(map(torch.equal, ours, theirs))


@dataclass
class _Call:
    """One call of a module in the first pass."""

    module: nn.Module
    output: Any = None
    is_shared: bool = False


class _Prefix:
    """The stored outputs of the outermost calls that ended before anything random had happened."""

    def __init__(self, model: nn.Module, others: OtherGenerators | None) -> None:
        self._parts = [module for module in model.modules() if module is not model]
        self._model, self._others = model, others
        self._devices = {weight.device for weight in model.parameters() if not weight.is_cpu}
        self._calls: list[_Call] = []
        self._start: list[Tensor] = []
        self._others_start = others.state() if others else None
        self._has_ended = model.training

    def record(self, run: Callable[[], T]) -> T:
        """Make the first pass, and store the outputs that later passes may share."""

        def note_start(*_: object) -> None:
            self._start = self._random_state()  # Only here, since `run` may set a seed.

        with (
            self._model.register_forward_pre_hook(note_start),
            _handling(self._parts, self._record_call),
        ):
            return run()

    def repeat(self, run: Callable[[], T], verifying: bool) -> T:
        """Make a later pass, which reuses the stored outputs or, if `verifying`, checks them."""
        waiting: dict[nn.Module, deque[_Call]] = defaultdict(deque)
        for call in self._calls:
            waiting[call.module].append(call)
        is_inside_shared_call = False

        def handle(module: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            nonlocal is_inside_shared_call
            if is_inside_shared_call or not waiting[module]:
                return forward(*args, **kwargs)
            call = waiting[module].popleft()
            if call.is_shared and not verifying:
                return copy_data(call.output)  # What follows may change it in place.
            if call.output is None:
                return forward(*args, **kwargs)
            is_inside_shared_call = True  # The calls inside it were not kept.
            output = (
                _verified(call, forward, args, kwargs) if verifying else forward(*args, **kwargs)
            )
            is_inside_shared_call = False
            return output

        with _handling(list(waiting), handle):
            return run()

    def _record_call(
        self, module: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        # In training mode it may draw from a generator that cannot be watched, such as cuDNN's.
        self._has_ended |= module.training
        if self._has_ended:
            return forward(*args, **kwargs)
        call, place = _Call(module), len(self._calls)
        self._calls.append(call)
        output = forward(*args, **kwargs)
        self._has_ended = self._has_ended or self._has_drawn()
        if not self._has_ended and _can_share(module, (*args, *kwargs.values()), output):
            del self._calls[place + 1 :]
            call.output, call.is_shared = copy_data(output), True
        return output

    def _has_drawn(self) -> bool:
        if self._others and self._others.state() != self._others_start:
            return True
        return not are_equal(self._start, self._random_state())

    def _random_state(self) -> list[Tensor]:
        on_devices = [torch.get_device_module(each).get_rng_state(each) for each in self._devices]
        return [torch.get_rng_state(), *on_devices]


def _can_share(module: nn.Module, arguments: tuple[Any, ...], output: Any) -> bool:
    """Return whether a stored output can stand for the whole effect of a call."""
    if not _is_plain(arguments, (tuple,)) or not _is_plain(output, (tuple, list, Mapping)):
        return False
    inputs = {id(tensor) for tensor in tensors(arguments)}
    if not tensors(output) or any(id(tensor) in inputs for tensor in tensors(output)):
        return False  # It works in place, or does nothing.
    return not any(has_hooks(part) for part in module.modules() if part is not module)


def _is_plain(value: Any, containers: tuple[type, ...]) -> bool:
    """Return whether the value is made of dense tensors and scalars, in these containers."""
    if isinstance(value, containers):
        parts: Any = value.values() if isinstance(value, Mapping) else value
        return all(_is_plain(part, containers) for part in parts)
    if isinstance(value, Tensor):
        return value.layout == torch.strided and not value.is_nested
    return isinstance(value, _SCALARS)


def _verified(call: _Call, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Carry the call out, and stop sharing it if it gives another output or has other effects."""
    inputs, attributes = copy_data((args, kwargs)), attributes_of(call.module)
    output = forward(*args, **kwargs)
    call.is_shared = (
        attributes == attributes_of(call.module)
        and are_equal(output, call.output)
        and are_equal(inputs, (args, kwargs))
    )
    return output


@contextmanager
def _handling(modules: Sequence[nn.Module], handler: _Handler) -> Iterator[None]:
    """Send the calls of these modules through the handler. A hook could not skip a call."""

    def handled(
        module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        return handler(module, forward, args, kwargs)

    own_forwards = {module: vars(module).get("forward") for module in modules}
    for module in modules:
        forward = module.forward
        vars(module)["forward"] = update_wrapper(partial(handled, module, forward), forward, (), ())
    try:
        yield
    finally:
        for module, own_forward in own_forwards.items():
            del vars(module)["forward"]
            if own_forward is not None:
                vars(module)["forward"] = own_forward
