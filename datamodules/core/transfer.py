"""Moves tensors to and from a GPU without making it wait for the host."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from torch import Tensor

CPU = torch.device("cpu")
_BATCHES_AHEAD = 2

T = TypeVar("T")
R = TypeVar("R")


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """Return the tensor in memory from which the device can copy it while the host goes on."""
    return tensor if device == CPU else tensor.pin_memory()


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """Start copying a tensor from the host to the device, and return the copy."""
    return pinned(tensor, device).to(device, non_blocking=True)


class Download:
    """A copy of tensors from a GPU to the host, which follows the work that is already queued.

    Unlike `.cpu()`, `wait` does not wait for work that is started later, so the GPU stays busy.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._copies = {name: each.to(CPU, non_blocking=True) for name, each in tensors.items()}
        self._arrival: Any = torch.cuda.Event()
        self._arrival.record()

    def wait(self) -> dict[str, Tensor]:
        """Return the copies, by their names."""
        self._arrival.synchronize()
        return self._copies


def prepared_ahead(prepare: Callable[[T], R], tasks: Iterator[T]) -> Iterator[R]:
    """Yield `prepare(task)` for each task in order, while a thread works on the next ones.

    It is a thread because a study's workers are daemon processes, which cannot have children. So
    `prepare` must leave the global random generators alone: the training seeds and uses them.
    """
    with ThreadPoolExecutor(1, thread_name_prefix="batches") as thread:
        waiting: deque[Future[R]] = deque()
        for task in tasks:
            waiting.append(thread.submit(prepare, task))
            if len(waiting) > _BATCHES_AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
