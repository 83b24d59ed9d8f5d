"""The functions that the driver has a Dask worker run. cluster.py is the driver's side."""

import asyncio
import pickle
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path

from datamodules.core.downloads import cache_directory
from datamodules.core.errors import InputError
from study.core.progress import Progress
from study.core.records import Record
from study.core.specs import STOP, Setup
from study.scheduling import worker
from study.scheduling.gpus import take_own_gpu
from study.store.versions import result_versions

_training = threading.Lock()  # A training sets its process's random state and float mode.
_verified: set[tuple[str, str]] = set()
"""The digest and fingerprint of each dataset that has been found to match the driver's."""


def files_fingerprint(setup: Setup) -> str:
    """Return a digest of the files that a job reads on its worker. A table has none."""
    backbone = setup.network.backbone
    return setup.dataset.fingerprint() + (backbone.digest if backbone else "")


def run_job(
    message: worker.Message, versions: dict[str, str], expected: str, job: str
) -> list[Record] | None:
    """Carry out a job, or return None if it has to be sent again with its dataset.

    Args:
        versions: The driver's versions of the code and its libraries, which must match.
        expected: The driver's `files_fingerprint` for the job, which must match too.
        job: The job's name.
    """
    from distributed import get_worker

    _check_versions(versions)
    with _training:
        take_own_gpu()
        if worker.receive(message) is None:
            return None
        _check_data(message, expected)
        (_saves(job) / STOP).unlink(missing_ok=True)
        try:
            records = worker.run_message(message, _saves(job))
        except worker.BrokenContextError as error:
            error.address = get_worker().address  # Dask may have moved the job.
            raise
        if records and records[0].status != "failed":  # A retry may resume from a failed job's.
            shutil.rmtree(_saves(job), ignore_errors=True)
        return records


async def check_worker(versions: dict[str, str], datasets: bytes) -> None:
    """Raise an InputError if this worker has other versions or other data than the driver.

    The check runs in a thread, since Dask drops a worker whose event loop is silent for five
    minutes.

    Args:
        datasets: A pickled list of messages with a dataset, each with the driver's fingerprint.
    """

    def check() -> None:
        _check_versions(versions)
        for message, expected in pickle.loads(datasets):
            _check_data(message, expected)

    await asyncio.to_thread(check)


def _check_versions(expected: dict[str, str]) -> None:
    for name, version in expected.items():
        if (found := result_versions().get(name)) != version:
            raise InputError(
                f"has {name} {found}, and the driver {version}. Install the same on both."
            )


def _check_data(message: worker.Message, expected: str) -> None:
    setup = worker.receive(message)
    assert setup
    if (setup.network.info.digest, expected) not in _verified:
        advice = "Images, a datamodule's data and a backbone must be the same, at the same paths."
        try:
            found = files_fingerprint(setup)
        except (OSError, InputError) as error:
            raise InputError(f"cannot read the data ({error}). {advice}") from None
        if found != expected:
            raise InputError(f"has other data than the driver. {advice}")
        _verified.add((setup.network.info.digest, expected))


def job_progress(job: str) -> Progress | None:
    """Return the latest progress that this job has reported."""
    return Progress.read(_saves(job))


def release(jobs: Sequence[str]) -> None:
    """Free the study's datasets, and ask those of its jobs that still run to stop."""
    worker.forget_datasets()
    _verified.clear()
    if not _training.locked():
        return
    for job in jobs:
        _saves(job).mkdir(parents=True, exist_ok=True)
        (_saves(job) / STOP).touch()


def _saves(job: str) -> Path:
    return cache_directory() / "unfinished" / job
