"""Names the hardware, and sets up the processor, the GPU and Lightning's logging for a training."""

import ctypes
import logging
import platform
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch

from datamodules.core.names import counted
from study.core.specs import NetworkSpec

TF32, AUTOTUNING = "TF32", "cuDNN autotuning"
_MB = 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def describe(device: torch.device, bfloat16: bool = False, tuning: Sequence[str] = ()) -> str:
    """Name the hardware behind a time, such as `cpu (AMD EPYC, 1 thread, bfloat16)`.

    Args:
        device: The device that trained.
        bfloat16: Whether it trained in mixed precision.
        tuning: What `gpu_tuning` gave for the network. It is named only for a GPU.
    """
    # Virtual machines with and without bfloat16 share one name, at very different speeds.
    precision = ", bfloat16" if bfloat16 else ""
    if device.type == "cuda":
        settings = "".join(f", {name}" for name in tuning)
        return f"cuda ({torch.cuda.get_device_name(device)}{precision}{settings})"
    threads = counted(torch.get_num_threads(), "thread")
    return f"cpu ({_processor()}, {threads}{precision})"


def gpu_tuning(spec: NetworkSpec) -> tuple[str, ...]:
    """Return the names of the GPU settings that suit a network's training.

    TF32 rounds less than bfloat16, so it suits wherever mixed precision is allowed. Autotuning
    times cuDNN's kernels once for each shape, which pays for images, whose shapes repeat.
    """
    suits = {TF32: spec.mixed, AUTOTUNING: spec.info.layout == "images"}
    return tuple(name for name, is_on in suits.items() if is_on)


@contextmanager
def training_state() -> Iterator[None]:
    """Set the processor up for a training."""
    keep_freed_memory()
    torch.set_flush_denormal(True)  # Saturated masks make denormals in bulk, which are slow.
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def tuned_gpu(tuning: Sequence[str]) -> Iterator[None]:
    """Turn on exactly these of `gpu_tuning`'s settings for a while."""
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark, cudnn.allow_tf32
    cudnn.benchmark, cudnn.allow_tf32 = AUTOTUNING in tuning, TF32 in tuning
    try:
        with matmul_precision("high" if TF32 in tuning else "highest"):
            yield
    finally:
        cudnn.benchmark, cudnn.allow_tf32 = before


@contextmanager
def matmul_precision(precision: str) -> Iterator[None]:
    """Set the precision of float32 matrix products for a while. `high` allows TF32."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


@cache
def keep_freed_memory() -> None:
    """Stop glibc from returning a pass's activations to the system, only to ask for them again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MB)  # The most that it allows.
        libc.mallopt(_M_TRIM_THRESHOLD, 256 * _MB)


@contextmanager
def silence_lightning() -> Iterator[None]:
    """Hide Lightning's warnings and its log messages below errors for a while."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@cache
def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
