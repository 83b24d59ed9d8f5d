"""An earlier commit's code, for the benchmarks that run side by side with it."""

import os
import resource
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.paths import ROOT

RELEASE = "0435f61"


def check_out(commit: str, folder: Path) -> Path:
    """Write the commit's files to a new directory in `folder`, and return that."""
    archive, checkout = folder / "earlier.tar", folder / "earlier"
    subprocess.run(["git", "archive", f"--output={archive}", commit], cwd=ROOT, check=True)
    with tarfile.open(archive) as files:
        files.extractall(checkout, filter="data")
    return checkout


def environment_for(checkout: Path) -> dict[str, str]:
    """Return an environment in which Python and its workers import this checkout, with caching."""
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment


def children_processor_seconds() -> float:
    """Return the processor time of the child processes that were waited for, and of theirs."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextmanager
def timer_in(
    checkout: Path, arguments: Sequence[str], environment: Mapping[str, str] = {}
) -> Iterator[Callable[[str], float]]:
    """Start Python in a checkout, and yield a function that asks that process to time something.

    Args:
        checkout: The folder whose code the process imports.
        arguments: Python's arguments. The program must answer each line of input with a number of
            seconds.
        environment: Further environment variables.
    """
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=checkout,
        env=environment_for(checkout) | dict(environment),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def seconds(request: str) -> float:
            assert process.stdout
            print(request, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield seconds
