"""Tells the driver how far a long job has come, through a small file, and hears of a stop."""

import time
from contextlib import suppress
from pathlib import Path

from study.core.specs import STOP

_SECONDS = 5


class Heartbeat:
    def __init__(self, folder: Path | None, members: int) -> None:
        self.folder, self.members, self._last = folder, members, time.monotonic()

    def __call__(self, steps: int) -> None:
        if self.folder and time.monotonic() - self._last >= _SECONDS:
            self._last = time.monotonic()
            if (self.folder / STOP).exists():
                raise RuntimeError("The driver has stopped.")
            with suppress(OSError):  # A full disk is for the driver to report.
                self.folder.mkdir(parents=True, exist_ok=True)
                (self.folder / "0.steps").write_text(str(steps * self.members))
