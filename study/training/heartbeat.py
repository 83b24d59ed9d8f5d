"""Tells the driver how far a long job has come, through a small file, and hears of a stop."""

import time
from contextlib import suppress
from pathlib import Path

from lightning.pytorch import Callback

from study.core.specs import STOP
from study.training.module import StackModule

_SECONDS = 5


class Heartbeat(Callback):
    def __init__(self, path: Path, module: StackModule) -> None:
        self.path, self.module = path, module
        self._last = time.monotonic()

    def on_train_batch_end(self, *_: object, **__: object) -> None:
        if time.monotonic() - self._last >= _SECONDS:
            self._last = time.monotonic()
            if self.path.with_name(STOP).exists():
                raise RuntimeError("The driver has stopped.")
            with suppress(OSError):  # A full disk is for the driver to report.
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.write_text(str(self.module.steps_done * len(self.module.data.members)))
