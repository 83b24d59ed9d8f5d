"""Tells the driver how far a long job has come, and hears of a stop."""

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
    def __init__(self, saves: Path | None, layers: Sequence[str], history: History) -> None:
        self.saves, self.layers, self.history = saves, list(layers), history
        self._started = self._last = time.time()

    def __call__(self, steps: int) -> None:
        if self.saves and (now := time.time()) - self._last >= _SECONDS:
            self._last, history = now, self.history
            if (self.saves / STOP).exists():
                raise RuntimeError("The driver has stopped.")
            fit = Fit(
                layers=self.layers,
                start_rates=history.start_rates,
                checks=history.checks,
                started=self._started,
                ended=now,
            )
            share, seconds = min(1, steps / history.last_step), now - self._started
            progress = Progress(share=share, seconds=history.earlier_seconds + seconds, fit=fit)
            with suppress(OSError):  # A full disk is for the driver to report.
                progress.write(self.saves)
