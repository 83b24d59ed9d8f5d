"""Lets a wrapped layer keep the keys that it had in a `state_dict`."""

from functools import partial
from itertools import takewhile
from typing import Any

from torch import nn


def hide_child(module: nn.Module, child: str) -> None:
    """The child's tensors are saved as the module's own, and load under either key."""
    module._register_state_dict_hook(partial(_shorten, child))
    module.register_load_state_dict_pre_hook(partial(_lengthen, child))


def forgive_missing_rate(module: nn.Module) -> None:
    """For a rate that checkpoints of the first release lack. It then stays where it is."""
    module.register_load_state_dict_pre_hook(_fill_in)


def _shorten(child: str, module: nn.Module, state: dict[str, Any], prefix: str, _: object) -> None:
    inner = f"{prefix}{child}."
    for key in reversed(list(takewhile(lambda key: key.startswith(inner), reversed(state)))):
        state[prefix + key.removeprefix(inner)] = state.pop(key)


def _lengthen(
    child: str, module: nn.Module, state: dict[str, Any], prefix: str, *_: object
) -> None:
    for name in module.get_submodule(child).state_dict():
        if prefix + name in state:
            state[f"{prefix}{child}.{name}"] = state.pop(prefix + name)


def _fill_in(module: nn.Module, state: dict[str, Any], prefix: str, *_: object) -> None:
    for name, value in module.state_dict(prefix=prefix).items():
        state.setdefault(name, value)
