"""Runs jobs on this machine: in long-lived processes, or in the driver's own."""

import os
import queue
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import loky

from datamodules.core.errors import Halted
from study.core.processes import process_pool
from study.core.progress import Progress
from study.core.records import Record
from study.core.requests import Request
from study.core.specs import Setup
from study.scheduling import worker
from study.scheduling.gpus import gpu_names

_TRIES = 3
_MAX_DEFAULT_WORKERS = 8  # Each holds its own copy of torch, about half a gigabyte.


class Workers(ABC):
    """A place where jobs run.

    A subclass implements `size` and `submit`. One with several kinds of worker also overrides
    `group_sizes` and `group_for`, and one that holds resources overrides `close`.
    """

    @property
    @abstractmethod
    def size(self) -> int:
        """How many jobs can run at once."""

    @property
    def group_sizes(self) -> dict[str, int]:
        """The number of workers in each group. A job can run only in one of the groups."""
        return {"all": self.size}

    @property
    def gpu_workers(self) -> int:
        """How many of the workers are set apart for the jobs that can use a GPU."""
        return 0

    def group_for(self, setup: Setup) -> str:
        """Return the group of workers that runs the jobs of this setup."""
        return "all"

    @abstractmethod
    def submit(
        self, setup: Setup, requests: Sequence[Request], saves: Path
    ) -> "Future[list[Record]]":
        """Start a job.

        Args:
            setup: The dataset and the network.
            requests: Fits that train as one stack, or evaluations.
            saves: A folder in which the job may leave its progress and its unfinished training.

        Returns:
            The future records, one for each request. A crash gives records with the status
            `failed`.
        """

    def progress(self, saves: Path) -> Progress | None:
        """Return the progress of the job with this folder, or None if it has reported none."""
        return Progress.read(saves)

    def close(self) -> None:  # noqa: B027 - not every kind has anything to stop
        """Stop at once, whatever is still running."""


class InProcess(Workers):
    """The driver's own process as the only worker, so that a debugger or a profiler sees jobs."""

    @property
    def size(self) -> int:
        return 1

    def submit(
        self, setup: Setup, requests: Sequence[Request], saves: Path
    ) -> "Future[list[Record]]":
        future: Future[list[Record]] = Future()
        try:
            future.set_result(worker.execute(setup, requests, saves))
        except worker.BrokenContextError as error:
            cause = error.records[-1].error if error.records else ""
            raise Halted(
                f"{cause}This process can no longer use its GPU. With --workers 1 or more, a "
                "worker that fails in this way is replaced."
            ) from None
        return future


class Processes(Workers):
    """Local worker processes. Each is in a pool of its own, so its death costs only its job.

    Args:
        size: The number of processes.
        gpus: How many GPUs are dealt out to the workers in turn. With 0, they see none.
        threads: The threads of each worker. By default the cores are divided among them.
    """

    def __init__(self, size: int, gpus: int, threads: int | None = None) -> None:
        self._size = size
        self._gpus = gpus
        self._threads = threads or threads_each(size)
        self._closed = False
        self._pools = [self._pool(slot) for slot in range(size)]
        self._idle: queue.LifoQueue[int] = queue.LifoQueue()
        for slot in reversed(range(size)):
            self._idle.put(slot)
        self._supervisors = ThreadPoolExecutor(size)

    @property
    def size(self) -> int:
        return self._size

    def submit(
        self, setup: Setup, requests: Sequence[Request], saves: Path
    ) -> "Future[list[Record]]":
        return self._supervisors.submit(self._supervise, setup, requests, saves)

    def close(self) -> None:
        self._closed = True
        for slot, pool in enumerate(self._pools):
            # A killed worker leaves its libraries' semaphores behind, and Python warns of them.
            is_busy = slot not in self._idle.queue
            pool.shutdown(wait=is_busy, kill_workers=is_busy)
        self._supervisors.shutdown(cancel_futures=True)

    def _supervise(self, setup: Setup, requests: Sequence[Request], saves: Path) -> list[Record]:
        """See one job through, and replace its worker if that dies or loses its GPU."""
        slot, started = self._idle.get(), time.time()
        try:
            done: list[Record] = []
            deaths = 0
            while deaths < _TRIES and (remaining := requests[len(done) :]):
                try:
                    return done + _run_in(self._pools[slot], setup, remaining, saves)
                except worker.BrokenContextError as error:
                    done += error.records
                    self._pools[slot].shutdown()  # It waits until the GPU's memory is free.
                except loky.BrokenProcessPool:
                    if self._closed:
                        raise
                    deaths += 1
                self._pools[slot] = self._pool(slot)
            if not remaining:
                return done
            cause = f"The worker died in each of {_TRIES} tries. It may have run out of memory."
            return done + worker.failures(remaining, started, cause)
        finally:
            self._idle.put(slot)

    def _pool(self, slot: int) -> loky.ProcessPoolExecutor:
        threads = str(self._threads)
        environment = {
            "OMP_NUM_THREADS": threads,
            "MKL_NUM_THREADS": threads,
            # glibc would hand large temporaries back at each step, and fault them in again.
            "MALLOC_MMAP_THRESHOLD_": str(256 << 20),
            "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
        }
        gpus = gpu_names(self._gpus)
        environment["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)] if gpus else ""
        return process_pool(1, environment)


def _run_in(
    pool: loky.ProcessPoolExecutor, setup: Setup, requests: Sequence[Request], saves: Path
) -> list[Record]:
    """Run a job in the pool's process. The dataset is sent only if that process lacks it."""
    message = worker.Message(setup.network, requests)
    while (records := pool.submit(worker.run_message, message, saves).result()) is None:
        message = replace(message, dataset=setup.dataset)
    return list(records)


class CpuBesideGpu(Workers):
    """Two groups of local workers: one per GPU, and one per core for the jobs on the CPU."""

    def __init__(self, gpus: int) -> None:
        cores = default_count(gpus=0)
        self._groups = {
            "gpu": Processes(gpus, gpus, threads_each(cores + gpus)),
            "cpu": Processes(cores, gpus=0),
        }

    @property
    def size(self) -> int:
        return sum(self.group_sizes.values())

    @property
    def group_sizes(self) -> dict[str, int]:
        return {name: group.size for name, group in self._groups.items()}

    @property
    def gpu_workers(self) -> int:
        return self._groups["gpu"].size

    def group_for(self, setup: Setup) -> str:
        return "cpu" if setup.network.device == "cpu" else "gpu"

    def submit(
        self, setup: Setup, requests: Sequence[Request], saves: Path
    ) -> "Future[list[Record]]":
        return self._groups[self.group_for(setup)].submit(setup, requests, saves)

    def close(self) -> None:
        for group in self._groups.values():
            group.close()


def default_count(gpus: int) -> int:
    """Return the default number of workers: one per GPU, or else one per core."""
    return gpus or min(int(loky.cpu_count()), _MAX_DEFAULT_WORKERS)


def threads_each(workers: int) -> int:
    """Return a worker's share of the cores, unless OMP_NUM_THREADS sets the number."""
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    return int(chosen) if chosen.isdecimal() else max(1, int(loky.cpu_count()) // workers)


def local_workers(count: int, gpus: int) -> Workers:
    """Return `count` local processes, or for 0 the driver's own."""
    return Processes(count, gpus) if count else InProcess()
