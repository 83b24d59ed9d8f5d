"""Pools of child processes that leave Ctrl-C to their parent, and never outlive it."""

import atexit
import gc
import os
import signal
import threading
import time
from collections.abc import Mapping
from functools import cache
from importlib import import_module

import loky
import psutil
from loky.backend.context import LokyContext


def process_pool(size: int, environment: Mapping[str, str] = {}) -> loky.ProcessPoolExecutor:
    """Return a pool of loky's, which, unlike Python's own, never imports the user's script."""
    defaults = {
        "OPENBLAS_NUM_THREADS": "1",
        # loky takes a large job for a leak, and would restart the process after it.
        "LOKY_MAX_MEMORY_LEAK_SIZE": str(1 << 40),
    }
    return loky.ProcessPoolExecutor(
        size,
        # scikit-learn's joblib registers its own copy of loky as the default context, and with
        # that every process and two resource trackers would import joblib and NumPy.
        context=LokyContext(),
        initializer=_start_process,
        initargs=(os.getpid(),),
        env=defaults | dict(environment),
    )


@cache
def import_for_good(*modules: str) -> None:
    """Import large libraries, and exempt all objects that exist by then from garbage collection.

    Collections free next to nothing during an import, and would scan its objects again and again.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        for module in modules:
            import_module(module)
        gc.freeze()
    finally:
        if was_enabled:
            gc.enable()


def _start_process(starter: int) -> None:
    def watch() -> None:
        parent = os.getppid()  # Windows keeps it after the parent's end.
        while os.getppid() == parent and psutil.pid_exists(starter):
            time.sleep(0.5)
        os._exit(1)

    gc.set_threshold(50_000)  # At the usual 700, collections take a sixth of the imports' time.
    atexit.register(gc.freeze)  # And the last one takes a second.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
