"""Mixed precision, for the networks and for the backbone that feeds them."""

from functools import cache

import torch


def autocast(device: torch.device, mixed: bool) -> torch.autocast:
    """bfloat16 where the hardware has it. Elsewhere it would be emulated, and slower."""
    return torch.autocast(device.type, torch.bfloat16, enabled=mixed and has_bfloat16(device.type))


@cache
def has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
