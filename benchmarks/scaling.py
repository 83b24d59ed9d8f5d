"""Time and memory of a whole study at ten times the rows, the seeds and the trials.

Each size runs in a new process, after a tiny study there has paid for the imports. Memory is the
growth of the peak resident size from then on. Growth is linear at most if no ratio exceeds 10.
"""

import contextlib
import io
import multiprocessing
import resource
import time
from tempfile import TemporaryDirectory

import numpy as np

from datamodules.catalog import DATASETS, Entry
from datamodules.tables.table import Table
from study import run_study

BASE = {"rows": 100_000, "seeds": 3, "trials": 6}


def study_of(rows: int, seeds: int, trials: int) -> None:
    x = np.random.default_rng(0).normal(size=(rows, 20))
    DATASETS["scaled"] = Entry("regression", "", lambda _: Table(x, np.sin(x).sum(1)))
    config = {"datasets": "scaled", "methods": ["search", "concrete-heldout"], "seeds": seeds}
    settings = [f"search.trials={trials}", "train.steps=300", "test.samples=10"]
    with TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        run_study(config, settings, folder, workers=0)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts kilobytes.


def measure(size: dict[str, int]) -> tuple[float, float]:
    import torch

    torch.set_num_threads(1)
    study_of(100, 1, 1)
    start, before = time.perf_counter(), peak_megabytes()
    study_of(**size)
    return time.perf_counter() - start, peak_megabytes() - before


def main() -> None:
    sizes = {"base": BASE, **{f"10 x {key}": BASE | {key: 10 * n} for key, n in BASE.items()}}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        measured = dict(zip(sizes, pool.map(measure, sizes.values(), 1), strict=True))
    base_seconds, base_memory = measured["base"]
    print(f"base: {BASE}")
    for name, (seconds, memory) in measured.items():
        print(f"{name:12}{seconds:6.1f} s ({seconds / base_seconds:4.1f} x)", end="")
        print(f"{memory:7.0f} MB ({memory / base_memory:4.1f} x)")


if __name__ == "__main__":
    main()
