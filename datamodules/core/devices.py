"""Chooses the device that networks and backbones run on."""

from functools import cache

import torch


def choose_device(setting: str) -> torch.device:
    """Return the named device. For `auto`, that is the GPU if one works, and otherwise the CPU."""
    if setting == "auto":
        setting = "cpu" if cuda_fault() else "cuda"
    return torch.device(setting)


@cache
def cuda_fault() -> str | None:
    """Return the reason why no GPU can be used, or None if one can.

    A small computation is tried, since torch counts a card as available even without kernels for
    it.
    """
    if not torch.cuda.is_available():
        return "torch finds no CUDA GPU"
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except (RuntimeError, AssertionError) as error:
        return f"this build of torch cannot drive the GPU ({str(error).splitlines()[0]})"
    return None
