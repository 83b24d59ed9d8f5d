"""Hooks that adjust a converted model's `state_dict` keys, so that users' checkpoints load."""

from functools import partial
from itertools import takewhile
from typing import Any

from torch import nn


def hide_child(module: nn.Module, child: str) -> None:
    """Save the child's tensors as if they were the module's own, and load them under either key."""
    module.register_state_dict_post_hook(partial(_shorten, child))
    module.register_load_state_dict_pre_hook(partial(_lengthen, child))


def allow_missing_rate(module: nn.Module) -> None:
    """Let a checkpoint load without this rate, which then stays where it is."""
    module.register_load_state_dict_pre_hook(_fill_in)


def ignore_stored_rate(module: nn.Module) -> None:
    """Let a checkpoint load even if it has a rate for this dropout, which has been removed."""
    module.register_load_state_dict_pre_hook(_discard_rate)


def accept_sequential_keys(layer: nn.Module) -> None:
    """Let a layer load what was saved when it was exported as `Sequential(dropout, layer)`."""
    layer.register_load_state_dict_pre_hook(_leave_sequential)


def _discard_rate(module: nn.Module, state: dict[str, Any], prefix: str, *_: object) -> None:
    state.pop(f"{prefix}logit", None)


def _leave_sequential(module: nn.Module, state: dict[str, Any], prefix: str, *_: object) -> None:
    for name in module.state_dict():
        if f"{prefix}1.{name}" in state:
            state[prefix + name] = state.pop(f"{prefix}1.{name}")


# Pickled models refer to the following hooks by name.
def _shorten(child: str, module: nn.Module, state: dict[str, Any], prefix: str, _: object) -> None:
    """Take the child's name out of its keys, which are the last that were added to the state."""
    inner = f"{prefix}{child}."
    last_keys = list(takewhile(lambda key: key.startswith(inner), reversed(state)))
    for key in reversed(last_keys):
        state[prefix + key.removeprefix(inner)] = state.pop(key)


def _lengthen(
    child: str, module: nn.Module, state: dict[str, Any], prefix: str, *_: object
) -> None:
    """Put the child's name back into its keys."""
    inner = module.get_submodule(child)
    # `weight_norm` as a parametrization also loads the keys that it had as a hook.
    for name in dict.fromkeys([*inner.state_dict(), "weight_g", "weight_v"]):
        if prefix + name in state:
            state[f"{prefix}{child}.{name}"] = state.pop(prefix + name)


def _fill_in(module: nn.Module, state: dict[str, Any], prefix: str, *_: object) -> None:
    for name, value in module.state_dict(prefix=prefix).items():
        state.setdefault(name, value)
