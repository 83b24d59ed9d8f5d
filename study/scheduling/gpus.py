"""Chooses a worker's GPU, and tells whether the worker can still use it.

The driver imports this module too, so torch is imported only inside functions.
"""

import os
import socket
from functools import cache
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from datamodules.core.downloads import cache_directory


def visible_gpus() -> list[str]:
    """Return the GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    import torch

    return gpu_names(torch.cuda.device_count())  # Counting does not start CUDA.


def gpu_names(gpu_count: int) -> list[str]:
    """Return the names of the first visible GPUs, as `CUDA_VISIBLE_DEVICES` takes them."""
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return visible.split(",")[:gpu_count]
    return [str(number) for number in range(gpu_count)]


@cache
def take_own_gpu() -> FileLock | None:
    """Restrict this process to the GPU that the fewest workers of its host have taken.

    This must be called before CUDA starts. The cache keeps the lock for as long as the process
    lives, so a worker that replaces a dead one takes over its GPU.
    """
    gpus = visible_gpus()
    if len(gpus) < 2:
        return None
    # The cache directory may be on a disk that several hosts share.
    gpu, lock = lock_least_used(gpus, cache_directory() / "gpus" / socket.gethostname())
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    return lock


def lock_least_used(gpus: list[str], folder: Path) -> tuple[str, FileLock]:
    """Take the GPU with the fewest users, and return it with the lock that marks this use."""
    folder.mkdir(parents=True, exist_ok=True)
    places = ((gpu, users) for users in count() for gpu in gpus)
    while True:
        gpu, users = next(places)
        lock = FileLock(folder / f"{gpu}.{users}.lock", timeout=0, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            continue
        return gpu, lock


def cuda_context_is_broken() -> bool:
    """Return whether every CUDA call of this process fails, as after a device-side assert."""
    import torch

    if not torch.cuda.is_initialized():
        return False
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
