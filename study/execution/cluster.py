"""Jobs on an existing Dask cluster. Data goes out and outcomes come back over its connections."""

import logging
import pickle
import shutil
import threading
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from datamodules.core.downloads import cache_directory
from datamodules.core.errors import Halted, InputError
from study.core.records import Outcome
from study.core.specs import STOP, Setup, Training
from study.execution import worker
from study.execution.workers import Workers
from study.store.versions import result_versions

_CONNECT_SECONDS, _POLL_SECONDS, _MOST_JOBS = 10, 0.5, 1024

_training = threading.Lock()  # A training sets its process's random state and float mode.
_verified: set[tuple[str, str]] = set()


class Cluster(Workers):
    """One job at a time on each worker. Workers may come and go, as under SLURM."""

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
        """By the name of a job, its worker's address."""
        self._fingerprints: dict[object, str] = {}
        self._supervisors = ThreadPoolExecutor(_MOST_JOBS)

    @property
    def size(self) -> int:
        return max(1, len(self.addresses()))

    def addresses(self) -> list[str]:
        try:
            if self._client.status == "running":
                return sorted(self._client.nthreads())
        except OSError:
            pass
        raise Halted(f"Lost the scheduler at {self._address}.")

    def verify(self, setups: Sequence[Setup]) -> None:
        """Refuse a mismatch before anything is written. Later workers are checked at their jobs."""
        for address in self.addresses():
            try:
                self._client.run(_check_versions, result_versions(), workers=[address])
                for setup in {_reads(own): own for own in setups if self._expected(own)}.values():
                    order = replace(worker.Order.light(setup, []), setup=setup)
                    self._client.run(_check_data, order, self._expected(setup), workers=[address])
            except InputError as error:
                raise InputError(f"The worker {address} {error}") from None
            except (ImportError, AttributeError) as error:
                raise InputError(
                    f"The worker {address} lacks this release of the package: {error}."
                ) from None

    def submit(
        self, setup: Setup, trainings: Sequence[Training], saves: Path
    ) -> "Future[list[Outcome]]":
        return self._supervisors.submit(self._supervise, setup, trainings, saves.name)

    def close(self) -> None:
        if self._closed:
            return
        jobs, self._closed = list(self._busy), True
        self._supervisors.shutdown(cancel_futures=True)
        with suppress(Exception):  # The scheduler may be gone.
            self._client.run(_release, jobs, on_error="ignore", callback_timeout=5)
        with suppress(Exception):
            self._client.close(timeout=2)

    def _supervise(self, setup: Setup, trainings: Sequence[Training], job: str) -> list[Outcome]:
        from distributed import KilledWorker

        started, order = time.time(), worker.Order.light(setup, trainings)
        try:
            address = self._claim(job)
            while (outcomes := self._run(order, self._expected(setup), job, address)) is None:
                order = replace(order, setup=setup)
            return list(outcomes)
        except KilledWorker:
            cause = "Workers died in each of Dask's tries. They may have run out of memory."
            return worker.failures(len(trainings), started, cause)
        except InputError as error:
            raise InputError(f"A worker {error}") from None
        finally:
            self._busy.pop(job, None)

    def _claim(self, job: str) -> str:
        while not self._closed:
            with self._lock:
                if idle := [
                    own for own in self.addresses() if own not in list(self._busy.values())
                ]:
                    self._busy[job] = idle[0]
                    return idle[0]
            time.sleep(_POLL_SECONDS)
        raise CancelledError

    def _run(self, order: worker.Order, expected: str, job: str, address: str) -> Any:
        arguments = order, result_versions(), expected, job
        # The restriction is loose, so that the job moves on if its worker dies.
        future = self._client.submit(
            _fulfil, *arguments, workers=[address], allow_other_workers=True, pure=False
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

    def _expected(self, setup: Setup) -> str:
        if _reads(setup) not in self._fingerprints:
            self._fingerprints[_reads(setup)] = _fingerprint(setup)
        return self._fingerprints[_reads(setup)]


def _reads(setup: Setup) -> object:
    return setup.dataset.info.digest, setup.spec.backbone


def _fingerprint(setup: Setup) -> str:
    """Of the files that a job reads where it runs. A table has none."""
    backbone = setup.spec.backbone
    return setup.dataset.fingerprint() + (backbone.digest if backbone else "")


# The rest runs on the workers.


def _fulfil(
    order: worker.Order, versions: dict[str, str], expected: str, job: str
) -> list[Outcome] | None:
    _check_versions(versions)
    with _training:
        if worker.receive(order) is None:
            return None
        _check_data(order, expected)
        (_saves(job) / STOP).unlink(missing_ok=True)
        outcomes = worker.fulfil(order, _saves(job))
        if outcomes and outcomes[0].status != "failed":  # Or a retry here may resume.
            shutil.rmtree(_saves(job), ignore_errors=True)
        return outcomes


def _check_versions(expected: dict[str, str]) -> None:
    for name, version in expected.items():
        if (own := result_versions().get(name)) != version:
            raise InputError(
                f"has {name} {own}, and the driver {version}. Install the same on both."
            )


def _check_data(order: worker.Order, expected: str) -> None:
    setup = worker.receive(order)
    assert setup
    if (order.digest, expected) not in _verified:
        advice = "Images, a datamodule's data and a backbone must be the same, at the same paths."
        try:
            found = _fingerprint(setup)
        except (OSError, InputError) as error:
            raise InputError(f"cannot read the data ({error}). {advice}") from None
        if found != expected:
            raise InputError(f"has other data than the driver. {advice}")
        _verified.add((order.digest, expected))


def _release(jobs: Sequence[str]) -> None:
    worker.forget_datasets()
    _verified.clear()
    for job in jobs if _training.locked() else ():
        _saves(job).mkdir(parents=True, exist_ok=True)
        (_saves(job) / STOP).touch()


def _saves(job: str) -> Path:
    return cache_directory() / "unfinished" / job
