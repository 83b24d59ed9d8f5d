"""Mixed precision, for the networks and for the backbone that feeds them."""

from functools import cache

import torch


def autocast(device: torch.device, mixed: bool) -> torch.autocast:
    """Return a context that computes in bfloat16, if `mixed` is set and the hardware has it.

    Other hardware would emulate bfloat16, which is slower than float32.
    """
    return torch.autocast(device.type, torch.bfloat16, enabled=mixed and has_bfloat16(device.type))


@cache
def has_bfloat16(device_type: str) -> bool:
    """Return whether this machine's `cuda` or `cpu` device computes in bfloat16 natively."""
    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
