"""Finds and reads a layer's weight, also where it is computed, as under `weight_norm`."""

from typing import Any

from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm


def weight_name(module: nn.Module) -> str | None:
    """Return the name of the first matrix or kernel that the module uses, stored or computed."""
    is_computed = nn.utils.parametrize.is_parametrized(module, "weight") or "weight" in vars(module)
    weight = module.weight if is_computed else None
    if isinstance(weight, Tensor) and weight.ndim > 1:
        return "weight"
    for name, value in module.named_parameters(recurse=False):
        if "weight" in name and not nn.parameter.is_lazy(value) and value.ndim > 1:
            return name
    return None


def current_weight(module: nn.Module, name: str) -> Tensor:
    """Return the weight as the module's parameters give it now.

    Where a hook computes it, the attribute is as old as the last forward pass, and the backward
    pass may have freed its graph.
    """
    weight: Any = getattr(module, name)
    for hook in module._forward_pre_hooks.values():  # torch lists hooks in no public place.
        if isinstance(hook, WeightNorm) and hook.name == name:
            weight = hook.compute_weight(module)
        elif isinstance(hook, SpectralNorm) and hook.name == name:
            weight = hook.compute_weight(module, do_power_iteration=False)
        elif isinstance(hook, BasePruningMethod) and hasattr(module, f"{name}_mask"):
            weight = getattr(module, f"{name}_orig") * getattr(module, f"{name}_mask")
    assert isinstance(weight, Tensor)
    return weight
