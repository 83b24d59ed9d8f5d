"""Limits on how much work one forward pass without gradients takes on.

Only a device's total memory counts, and not what is free at the moment. So a rerun on the same
machine makes the same batches, and draws the same masks.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

import torch
from torch import nn

from study.dropout.calling import tensors

T = TypeVar("T")

_CPU_BYTES = 8 * 2**20
"""The budget on a CPU, which its cache sets: larger passes are no faster for each example."""
_GPU_SHARE = 1 / 128
"""The budget on a GPU, as a share of its memory.

It is small because several activations are alive at once, beside the weights and other workers.
"""


def activation_budget(device: torch.device) -> int:
    """Return the bytes that the largest activation of a pass may take on this device."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory * _GPU_SHARE)
    return _CPU_BYTES


def largest_activation(model: nn.Module, run: Callable[[], T]) -> tuple[T, int]:
    """Call `run`. Return its result, and the bytes of the largest tensor in or out of a module."""
    largest = 1

    def note(_: nn.Module, inputs: Any, output: Any) -> None:
        nonlocal largest
        for tensor in tensors((inputs, output)):
            largest = max(largest, tensor.numel() * tensor.element_size())

    with ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_hook(note))
        result = run()
    return result, largest
