"""What runs where the training happens. Its imports are late, as the driver loads it too."""

import gc
import os
import signal
import threading
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

from datamodules.core.dataset import Dataset
from study.core.records import Outcome
from study.core.specs import Setup, Training

_datasets: dict[str, Dataset] = {}


@dataclass(frozen=True)
class Order:
    """A job on its way to a worker, which keeps each dataset that it has been sent."""

    setup: Setup
    """Without its dataset, unless the worker has asked for that."""
    digest: str
    trainings: Sequence[Training]

    @classmethod
    def light(cls, setup: Setup, trainings: Sequence[Training]) -> Self:
        bare = replace(setup, dataset=None)  # type: ignore[arg-type]
        return cls(bare, setup.dataset.info.digest, trainings)


def receive(order: Order) -> Setup | None:
    """The whole setup, or None if the order has to come again with its dataset."""
    if order.setup.dataset is not None:
        _datasets[order.digest] = order.setup.dataset
    dataset = _datasets.get(order.digest)
    return replace(order.setup, dataset=dataset) if dataset else None


def fulfil(order: Order, saves: Path) -> list[Outcome] | None:
    setup = receive(order)
    return execute(setup, order.trainings, saves) if setup else None


def forget_datasets() -> None:
    _datasets.clear()


def start_process(driver: int) -> None:
    """Leave Ctrl-C to the driver, and do not outlive it."""

    def watch() -> None:
        while os.getppid() == driver:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def execute(setup: Setup, trainings: Sequence[Training], saves: Path) -> list[Outcome]:
    """Train one stack. A crash becomes its trainings' outcome, so that the study goes on."""
    from study.control.agent import play
    from study.training.job import train

    started, options = time.time(), setup.settings.train
    try:
        _warm_up(setup.dataset.info.layout == "images", options.device, options.compiled)
        started = time.time()
        if setup.dataset.info.task == "control":
            return [play(setup, training) for training in trainings]
        return train(setup, trainings, saves)
    except Exception:
        return failures(len(trainings), started, traceback.format_exc())


def failures(count: int, started: float, error: str) -> list[Outcome]:
    ended = time.time()
    outcome = Outcome(
        status="failed",
        layers=[],
        fits=[],
        scores={},
        started=started,
        ended=ended,
        device="",
        error=error,
        lost_seconds=(ended - started) / count,
    )
    return [outcome] * count


@cache
def _warm_up(convolutional: bool, device: str, compiled: bool) -> None:
    """A process's first training of a kind pays for imports and set-up. No method should."""
    from datamodules.builtin import generated, shapes
    from study.config.budget import with_budget
    from study.config.loading import load_study
    from study.methods import METHODS
    from study.training.job import train

    dataset = shapes.load().sample(2) if convolutional else generated.load("growth-300")
    study = load_study({"train": {"steps": 1, "device": device, "compiled": compiled}})
    settings = with_budget(study, dataset.info)
    first_trial = next(METHODS["search"].procedure(settings, 0, [0]))
    train(Setup(dataset, "densenet-small" if convolutional else "mlp", settings), [first_trial])
    gc.freeze()  # Or a full collection would scan the libraries' objects in mid-training.
