"""Times two workers against one, at one thread each, on a part of the study `uci`.

Two independent one-worker studies, side by side, show what the two cores allow.
"""

import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

from benchmarks.paths import RUN_STUDY

PART = ("datasets=concrete", "methods=search,search-layerwise", "search.trials=5", "sweep=null")


def seconds(*worker_counts: int) -> float:
    """Run one study for each count of workers, all at once, and return the seconds they take."""
    command = [sys.executable, str(RUN_STUDY), "run", "uci", *(sys.argv[1:] or PART)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        studies = [
            subprocess.Popen(
                [*command, f"--workers={count}", f"--out={folder}/{number}"],
                env=environment,
                stdout=subprocess.DEVNULL,
            )
            for number, count in enumerate(worker_counts)
        ]
        assert not any(study.wait() for study in studies)
        return time.perf_counter() - start


def main() -> None:
    one, two, side_by_side = seconds(1), seconds(2), seconds(1, 1)
    print(f"one worker {one:.0f} s; two workers {two:.0f} s ({one / two:.2f} x)")
    print(f"two independent studies {side_by_side:.0f} s ({2 * one / side_by_side:.2f} x)")


if __name__ == "__main__":
    main()
