"""Carries out jobs in a worker.

The driver imports this module too, so whatever loads torch is imported only inside functions.
"""

import gc
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import cast

from datamodules.core.dataset import Dataset
from study.config.budget import with_budget
from study.config.loading import load_study
from study.core.processes import import_for_good
from study.core.records import Evaluation, Fit, Record
from study.core.requests import EvaluationRequest, FitRequest, Request
from study.core.specs import FitSpec, NetworkSpec, Setup
from study.engines import ENGINES, engine_for
from study.methods.trial import Space, Trial
from study.scheduling.gpus import cuda_context_is_broken

_LONG_JOB_SECONDS = 1.0  # Shorter jobs leave too little garbage to be worth a collection.
_datasets: dict[str, Dataset] = {}


@dataclass(frozen=True)
class Message:
    """A job on its way to a worker, which keeps each dataset that it has been sent."""

    network: NetworkSpec
    requests: Sequence[Request]
    dataset: Dataset | None = None
    """The job's dataset, which is sent only after the worker has answered that it lacks it."""


class BrokenContextError(Exception):
    """This worker can no longer use its GPU, and must be replaced.

    Args:
        records: The records of the job's requests up to the one that broke the CUDA context.
    """

    address = ""
    """The worker's address, on a Dask cluster."""

    def __init__(self, records: list[Record]) -> None:
        super().__init__(records)
        self.records = records


def receive(message: Message) -> Setup | None:
    """Return the job's setup, or None if the message has to come again with its dataset."""
    digest = message.network.info.digest
    if message.dataset:
        _datasets[digest] = message.dataset
    return Setup(_datasets[digest], message.network) if digest in _datasets else None


def run_message(message: Message, saves: Path) -> list[Record] | None:
    """Carry out a message's job, or return None if this worker lacks its dataset."""
    setup = receive(message)
    return execute(setup, message.requests, saves) if setup else None


def forget_datasets() -> None:
    """Free the datasets that this worker has been sent."""
    _datasets.clear()


def execute(setup: Setup, requests: Sequence[Request], saves: Path) -> list[Record]:
    """Carry out a job. Its fits train together, and its evaluations run one after another.

    Raises:
        BrokenContextError: If this process can no longer use its GPU.
    """
    import_for_good("study.scheduling.jobs")
    if cuda_context_is_broken():  # A cluster's worker may be left over from another driver.
        raise BrokenContextError([])
    parts = [requests] if isinstance(requests[0], FitRequest) else [[each] for each in requests]
    records: list[Record] = []
    for part in parts:
        records += _attempt(setup, part, saves)
        if records[-1].status == "failed" and cuda_context_is_broken():
            raise BrokenContextError(records)
    return records


def _attempt(setup: Setup, requests: Sequence[Request], saves: Path) -> list[Record]:
    """Run a stack's fits or one evaluation. A crash becomes a record, and the study goes on."""
    from study.scheduling import jobs

    first, started, network = requests[0], time.time(), setup.network
    try:
        if isinstance(first, EvaluationRequest):
            return [jobs.evaluate(setup, first)]
        if (engine := engine_for(setup.network, first.spec.rule)) != "estimator":
            has_images = network.info.layout == "images"
            _warm_up(engine, has_images, network.device, network.settings.train.compiled)
        started = time.time()
        return list(jobs.fit(setup, cast(Sequence[FitRequest], requests), saves))
    except Exception:
        return failures(requests, started, traceback.format_exc())
    finally:
        # A network and its optimiser lie in reference cycles. Python would free them late, since
        # it starts a collection by the number of objects and not by their size.
        if time.time() - started >= _LONG_JOB_SECONDS:
            gc.collect()


def failures(requests: Sequence[Request], started: float, error: str) -> list[Record]:
    """Return a failed record for each request. They share the time that was lost."""
    kind = Fit if isinstance(requests[0], FitRequest) else Evaluation
    ended = time.time()
    lost = (ended - started) / len(requests)
    crash = kind(status="failed", error=error, seconds=lost, started=started, ended=ended)
    return [crash.model_copy(update={"key": request.key}) for request in requests]


@cache
def _warm_up(engine: str, convolutional: bool, device: str, compiled: bool) -> None:
    """Train one tiny step, so that no method's time includes imports and first-time set-up."""
    import_for_good(ENGINES[engine])
    from datamodules.builtin import generated, shapes
    from study.engines.fitting import fit

    dataset = shapes.load().sample(2) if convolutional else generated.load("growth-300")
    study = load_study({"train": {"steps": 1, "device": device, "compiled": compiled}})
    model = "densenet-small" if convolutional else "mlp"
    network = NetworkSpec(dataset.info, model, with_budget(study, dataset.info))
    trial = Trial(0, Space(0.1, 0.2, 0.1, False, 1, 0), ())
    fit(Setup(dataset, network), [FitSpec(0, "fixed", trial)], engine=engine)
    gc.freeze()  # Otherwise a full collection would scan the libraries' objects in mid-training.
