"""Runs jobs on an existing Dask cluster. Data and records travel over its connections."""

import logging
import pickle
import threading
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from datamodules.core.errors import Halted, InputError
from study.core.progress import Progress
from study.core.records import Record
from study.core.requests import Request
from study.core.specs import Setup
from study.scheduling import cluster_worker, worker
from study.scheduling.workers import Workers
from study.store.versions import result_versions

_CONNECT_SECONDS = 10
_RESTART_SECONDS = 120
_POLL_SECONDS = 0.5
_MAX_JOBS = 1024


class Cluster(Workers):
    """The workers of a Dask cluster, with one job at a time each.

    Workers may come and go, as they do under SLURM.

    Args:
        address: The address of the cluster's scheduler.
    """

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError(
                "--scheduler needs the extra `cluster`. In the project's folder, run: "
                "pip install -c constraints.txt '.[cluster]'"
            ) from None
        connect: Any = Client
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        for message in ("Sending large graph", "Mismatched versions"):
            warnings.filterwarnings("ignore", message)
        try:
            self._client: Any = connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
        self._address, self._closed = address, False
        self._lock = threading.Lock()
        self._busy: dict[str, str] = {}
        """The address of each running job's worker, by the job's name."""
        self._fingerprints: dict[object, str] = {}
        self._supervisors = ThreadPoolExecutor(_MAX_JOBS)

    @property
    def size(self) -> int:
        return max(1, len(self.addresses()))

    def addresses(self) -> list[str]:
        """Return the addresses of the workers that the scheduler has now."""
        try:
            if self._client.status == "running":
                return sorted(self._client.nthreads())
        except OSError:
            pass
        raise Halted(f"Lost the scheduler at {self._address}.")

    def verify(self, setups: Sequence[Setup]) -> None:
        """Raise an InputError if a worker has other versions or other data than the driver.

        This is called before anything is written. Workers that join later are checked at their
        jobs.
        """
        from distributed.protocol.pickle import dumps

        distinct = {_files_read(setup): setup for setup in setups if self._fingerprint(setup)}
        datasets = [
            (worker.Message(setup.network, [], setup.dataset), self._fingerprint(setup))
            for setup in distinct.values()
        ]
        # They go as bytes, or Dask would unpickle them, with all their imports, on its event loop.
        arguments = result_versions(), dumps(datasets)
        errors = self._client.run(cluster_worker.check_worker, *arguments, on_error="return")
        for address, error in sorted(errors.items()):
            if isinstance(error, InputError):
                raise InputError(f"The worker {address} {error}")
            if isinstance(error, ImportError | AttributeError):
                raise InputError(
                    f"The worker {address} lacks this release of the package: {error}."
                )
            if error and not isinstance(error, OSError):  # An OSError: the worker has just left.
                raise error

    def submit(
        self, setup: Setup, requests: Sequence[Request], saves: Path
    ) -> "Future[list[Record]]":
        return self._supervisors.submit(self._supervise, setup, requests, saves.name)

    def progress(self, saves: Path) -> Progress | None:
        """Ask the job's worker for its progress. A failure is left to the job's supervisor."""
        with suppress(Exception):
            address = self._busy[saves.name]
            replies: dict[str, Progress | None] = self._client.run(
                cluster_worker.job_progress, saves.name, workers=[address]
            )
            return replies[address]
        return None

    def close(self) -> None:
        if self._closed:
            return
        jobs = list(self._busy)
        self._closed = True
        self._supervisors.shutdown(cancel_futures=True)
        with suppress(Exception):  # The scheduler may be gone.
            self._client.run(cluster_worker.release, jobs, on_error="ignore", callback_timeout=5)
        with suppress(Exception):
            self._client.close(timeout=2)

    def _supervise(self, setup: Setup, requests: Sequence[Request], job: str) -> list[Record]:
        """See one job through, in a thread of its own, and return its records."""
        from distributed import KilledWorker

        started, message = time.time(), worker.Message(setup.network, requests)
        try:
            address = self._claim(job)
            while (records := self._run(message, self._fingerprint(setup), job, address)) is None:
                message = replace(message, dataset=setup.dataset)
            return list(records)
        except worker.BrokenContextError as error:
            self._replace(error.address)
            self._busy.pop(job, None)
            remaining = requests[len(error.records) :]
            return error.records + (self._supervise(setup, remaining, job) if remaining else [])
        except KilledWorker:
            cause = "Workers died in each of Dask's tries. They may have run out of memory."
            return worker.failures(requests, started, cause)
        except InputError as error:
            raise InputError(f"A worker {error}") from None
        finally:
            self._busy.pop(job, None)

    def _replace(self, address: str) -> None:
        """Restart a worker, or close it if it has no Dask nanny that could restart it."""
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        if workers.get(address, {}).get("nanny"):
            self._client.restart_workers([address], _RESTART_SECONDS, raise_for_error=False)
        else:
            self._client.retire_workers([address], close_workers=True)

    def _claim(self, job: str) -> str:
        """Wait for an idle worker, mark it as busy with this job, and return its address."""
        demand = None
        while not self._closed:
            with self._lock:
                busy, present = set(self._busy.copy().values()), self.addresses()
                if idle := [address for address in present if address not in busy]:
                    self._busy[job] = idle[0]
                    return idle[0]
            if not present and (demand is None or demand.done()):
                # An adaptive cluster starts a worker only for a task that waits.
                demand = self._client.submit(int, pure=False)
            time.sleep(_POLL_SECONDS)
        raise CancelledError

    def _run(self, message: worker.Message, expected: str, job: str, address: str) -> Any:
        arguments = message, result_versions(), expected, job
        # The restriction is loose, so that the job moves on if its worker dies.
        future = self._client.submit(
            cluster_worker.run_job,
            *arguments,
            workers=[address],
            allow_other_workers=True,
            pure=False,
        )
        ended = threading.Event()
        future.add_done_callback(lambda _: ended.set())
        while not ended.wait(_POLL_SECONDS):
            if self._closed:
                raise CancelledError
        try:
            return future.result()
        except (CancelledError, OSError) as error:
            raise Halted(f"Lost a job at the scheduler {self._address}: {error}") from None
        except (ImportError, AttributeError, TypeError, pickle.UnpicklingError) as error:
            raise InputError(f"lacks this release of the package: {error}.") from None

    def _fingerprint(self, setup: Setup) -> str:
        if _files_read(setup) not in self._fingerprints:
            self._fingerprints[_files_read(setup)] = cluster_worker.files_fingerprint(setup)
        return self._fingerprints[_files_read(setup)]


def _files_read(setup: Setup) -> object:
    """Return a key that is equal for setups whose jobs read the same files."""
    return setup.dataset.info.digest, setup.network.backbone
