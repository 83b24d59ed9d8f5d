"""How far a running job has come. Its worker leaves this in a file, and the driver reads it."""

from pathlib import Path
from typing import Self

from study.core.atomic import write_atomically
from study.core.records import Fit, Plain

_FILE = "progress.json"


class Progress(Plain):
    share: float
    """Of its steps."""
    seconds: float
    fit: Fit
    """The first of its stack, so far."""

    def write(self, saves: Path) -> None:
        write_atomically(saves / _FILE, self.model_dump_json())

    @classmethod
    def read(cls, saves: Path) -> Self | None:
        try:
            return cls.model_validate_json((saves / _FILE).read_bytes())
        except (OSError, ValueError):
            return None
