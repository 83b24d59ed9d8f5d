"""Helpers for trainings that run in several processes."""

import torch
from torch import Tensor, nn


def is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def mean_over_processes(values: Tensor) -> Tensor:
    """Average `values` over the processes of a distributed training, if there is one."""
    if not is_distributed():
        return values
    torch.distributed.all_reduce(values)
    return values / torch.distributed.get_world_size()


def without_ddp(model: nn.Module) -> nn.Module:
    """Return the module inside `DistributedDataParallel`, or the model if it is not wrapped."""
    for module in model.modules():
        if isinstance(module, nn.parallel.DistributedDataParallel):
            inner: nn.Module = module.module
            return inner
    return model
