"""Where a study folder keeps tensors: fits' checkpoints, kept models, and predicted rows."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from study.core.atomic import write_atomically
from study.core.model_card import CARD, WEIGHTS
from study.core.requests import CHECKPOINTS, MODELS, ROWS, Checkpoint, checkpoint_file, rows_file


class Weights:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: set[str] = set()
        self._in_models: dict[str, tuple[str, str]] = {}
        """By a fit's key, a kept model's file and the prefix of the fit's tensors there."""

    def scan(self) -> None:
        patterns = f"{CHECKPOINTS}/*", f"{MODELS}/*/*", f"{ROWS}/*"
        paths = (path for pattern in patterns for path in self.folder.glob(pattern))
        self._files = {path.relative_to(self.folder).as_posix() for path in paths}

    def write(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            write_atomically(self.folder / name, content)
            self._files.add(name)

    def model(self, key: str | None) -> Path | None:
        """Its card is written last."""
        name = f"{MODELS}/{key}"
        return self.folder / name if f"{name}/{CARD}" in self._files else None

    def rows(self, key: str | None) -> Path | None:
        name = rows_file(str(key))
        return self.folder / name if name in self._files else None

    def note_model(self, key: str | None, fits: Sequence[str]) -> None:
        if (name := f"{MODELS}/{key}/{WEIGHTS}") in self._files:
            self._in_models |= {fit: (name, f"{place}/") for place, fit in enumerate(fits)}

    def has(self, fit: str) -> bool:
        return checkpoint_file(fit) in self._files or fit in self._in_models

    def checkpoint(self, fit: str) -> Checkpoint:
        name = checkpoint_file(fit)
        name, prefix = (name, "") if name in self._files else self._in_models[fit]
        return Checkpoint((self.folder / name).read_bytes(), prefix)

    def drop(self, fits: Collection[str]) -> None:
        """These fits' checkpoints, and those of which a kept model is a copy."""
        for name in self._files & set(map(checkpoint_file, (*fits, *self._in_models))):
            (self.folder / name).unlink(missing_ok=True)
            self._files.remove(name)
