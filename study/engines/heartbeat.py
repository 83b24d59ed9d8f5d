"""Reports a long job's progress to the driver, and ends the job when the driver has stopped."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from study.core.progress import Progress
from study.core.records import Fit
from study.core.specs import STOP
from study.engines.checks import History

_SECONDS = 5


class Heartbeat:
    """An `OnStep` function that, every few seconds, writes the progress to the folder `saves`."""

    def __init__(self, saves: Path | None, layers: Sequence[str], history: History) -> None:
        self.saves, self.layers, self.history = saves, list(layers), history
        self._started = self._last = time.time()

    def __call__(self, steps: int) -> None:
        now = time.time()
        if not self.saves or now - self._last < _SECONDS:
            return
        self._last = now
        if (self.saves / STOP).exists():
            raise RuntimeError("The driver has stopped.")
        history = self.history
        fit = Fit(
            layers=self.layers,
            start_rates=history.start_rates,
            checks=history.checks,
            started=self._started,
            ended=now,
        )
        seconds = history.earlier_seconds + (now - self._started)
        progress = Progress(share=min(1, steps / history.last_step), seconds=seconds, fit=fit)
        with suppress(OSError):  # A full disk is for the driver to report.
            progress.write(self.saves)
