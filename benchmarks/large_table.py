"""Measures a short study of a CSV file with 20 features, at 100,000 rows and at a million.

Memory is the peak of the resident sizes of the main process and its two workers together.
"""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow
from pyarrow import csv

from benchmarks.paths import RUN_STUDY

SHORT = ("methods=fixed,concrete-heldout", "seeds=2", "train.steps=500", "test.samples=10")


def measure(rows: int, folder: Path) -> tuple[float, float]:
    """Return the seconds of a study on this many rows, and its peak memory in GB."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=(18, rows)).round(6)
    columns = {f"x{number}": values for number, values in enumerate(x)}
    columns["with_missing_values"] = np.where(x[0] > 2, np.nan, x[1] * x[2])
    columns["kind"] = generator.choice(list("abcdefgh"), rows)
    path = folder / f"{rows}.csv"
    csv.write_csv(pyarrow.table({**columns, "y": np.sin(x).sum(0)}), path)

    command = [sys.executable, str(RUN_STUDY), "run", "--table", str(path), "--target", "y", *SHORT]
    start, peak = time.perf_counter(), 0
    driver = psutil.Popen([*command, "--workers=2"], cwd=folder, stdout=subprocess.DEVNULL)
    while driver.poll() is None:
        with suppress(psutil.NoSuchProcess):
            processes = [driver, *driver.children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in processes))
        time.sleep(0.05)
    assert driver.returncode == 0
    return time.perf_counter() - start, peak / 1e9


def main() -> None:
    with TemporaryDirectory() as folder:
        seconds, memory = measure(100_000, Path(folder))
        more_seconds, more_memory = measure(1_000_000, Path(folder))
    print(f"100,000 rows:   {seconds:.0f} s, {memory:.2f} GB")
    print(
        f"1,000,000 rows: {more_seconds:.0f} s ({more_seconds / seconds:.1f} x), "
        f"{more_memory:.2f} GB ({more_memory / memory:.1f} x)"
    )


if __name__ == "__main__":
    main()
