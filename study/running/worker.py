"""What runs where the training happens. The heavy imports are late, as the driver loads this too."""

import gc
import os
import signal
import threading
import time
import traceback
from collections.abc import Sequence

from datamodules.base import Dataset
from study.config.schema import Settings
from study.outcomes import Outcome
from study.recipes import Training

_warm = False


def start_process(driver: int) -> None:
    """Leave Ctrl-C to the driver, and do not outlive it."""

    def watch() -> None:
        while os.getppid() == driver:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def execute(dataset: Dataset, settings: Settings, trainings: Sequence[Training]) -> list[Outcome]:
    """Train one stack. A crash becomes its trainings' outcome, so that the study goes on."""
    from study.training.job import train

    _warm_up(settings)
    started = time.time()
    try:
        return train(dataset, settings, trainings)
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


def _warm_up(settings: Settings) -> None:
    """A process's first training pays seconds for imports and compiling. No method should."""
    global _warm
    if _warm:
        return
    _warm = True

    from datamodules import generated
    from study.config.loading import load_study
    from study.methods import METHODS
    from study.training.job import train

    machine = {"device": settings.train.device, "compiled": settings.train.compiled}
    tiny = load_study({"train": {"steps": 1, "batch_size": 2, **machine}, "test.samples": 1})
    first_trial = next(METHODS["search"].procedure(tiny, 0, [0]))
    train(generated.load("growth-300"), tiny, [first_trial])
    gc.freeze()  # Or a full collection would scan the libraries' objects in mid-training.
