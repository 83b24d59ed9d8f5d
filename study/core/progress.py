"""How far a running job has come. Its worker leaves this in a file, and the driver reads it."""

from pathlib import Path
from typing import Self

from study.core.atomic import write_atomically
from study.core.records import Fit, FrozenModel

_FILE = "progress.json"


class Progress(FrozenModel):
    """The state of a running job, for the progress display and the time estimate."""

    share: float
    """The share of its steps that are done."""
    seconds: float
    fit: Fit
    """The record so far of the first network in the job."""

    def write(self, saves: Path) -> None:
        write_atomically(saves / _FILE, self.model_dump_json())

    @classmethod
    def read(cls, saves: Path) -> Self | None:
        try:
            return cls.model_validate_json((saves / _FILE).read_bytes())
        except (OSError, ValueError):
            return None
