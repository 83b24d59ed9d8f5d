"""The device, and the state in which a process trains."""

import logging
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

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


def describe(device: torch.device) -> str:
    """The hardware behind a time, such as `cpu (AMD EPYC, 1 thread)`."""
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads()
    return f"cpu ({_processor()}, {threads} thread{'s' * (threads > 1)})"


@contextmanager
def training_state() -> Iterator[None]:
    """Flush denormals, which saturated masks make in bulk."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def silence_lightning() -> Iterator[None]:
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
