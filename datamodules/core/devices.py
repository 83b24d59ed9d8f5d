"""The device that networks, and a backbone, run on."""

from functools import cache

import torch


def choose_device(setting: str) -> torch.device:
    if setting == "auto":
        setting = "cpu" if cuda_fault() else "cuda"
    return torch.device(setting)


@cache
def cuda_fault() -> str | None:
    """Why no GPU can be used. torch counts a card as available even without kernels for it."""
    if not torch.cuda.is_available():
        return "torch finds no CUDA GPU"
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except (RuntimeError, AssertionError) as error:
        return f"this build of torch cannot drive the GPU ({str(error).splitlines()[0]})"
    return None
