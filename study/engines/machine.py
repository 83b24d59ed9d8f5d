"""The hardware's name, and the state in which a process trains."""

import logging
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch


def describe(device: torch.device, bfloat16: bool = False) -> str:
    """The hardware behind a time, such as `cpu (AMD EPYC, 1 thread, bfloat16)`."""
    # Virtual machines with and without bfloat16 share one name, at very different speeds.
    precision = ", bfloat16" if bfloat16 else ""
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)}{precision})"
    threads = torch.get_num_threads()
    return f"cpu ({_processor()}, {threads} thread{'s' * (threads > 1)}{precision})"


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
