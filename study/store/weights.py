"""Where a study folder keeps tensors: fits' checkpoints, saved models, and predicted rows."""

import json
from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open

from datamodules.core.errors import Halted
from study.core.atomic import write_atomically
from study.core.model_card import CARD, WEIGHTS
from study.core.records import Fit
from study.core.requests import CHECKPOINTS, MODELS, ROWS, Checkpoint, checkpoint_file, rows_file


class Copy(NamedTuple):
    """A file that holds one fit's weights, and the prefix of their names in it."""

    file: str
    prefix: str = ""


class Weights:
    """The tensor files of one study folder.

    A file of weights is verified when a fit's weights are asked for, and not when the folder is
    opened, since a report needs none. A damaged one counts as missing, so its fit trains again.

    Args:
        folder: The study folder.
        fits: Its fits' records, by key.
    """

    def __init__(self, folder: Path, fits: Mapping[str, Fit]) -> None:
        self.folder = folder
        self.checksums: dict[str, str] = {}
        """The SHA-256 of each checkpoint, by its file. A saved model lists its own in its card."""
        self._fits = fits
        self._files: set[str] = set()
        self._in_models: dict[str, list[Copy]] = {}
        self._intact: dict[str, bool] = {}

    @property
    def damaged(self) -> list[Path]:
        """The files that were needed so far, and failed their verification."""
        return [self.folder / name for name, intact in self._intact.items() if not intact]

    def scan(self) -> None:
        """List the folder's tensor files anew."""
        patterns = f"{CHECKPOINTS}/*", f"{MODELS}/*/*", f"{ROWS}/*"
        paths = (path for pattern in patterns for path in self.folder.glob(pattern))
        self._files = {path.relative_to(self.folder).as_posix() for path in paths}

    def write(self, files: Mapping[str, bytes]) -> dict[str, str]:
        """Write files by their paths in the folder, and return the checkpoints' checksums."""
        checksums = {}
        for name, content in files.items():
            write_atomically(self.folder / name, content)
            self._files.add(name)
            self._intact.pop(name, None)
            if name.startswith(CHECKPOINTS):
                checksums[name] = sha256(content).hexdigest()
        return checksums

    def model(self, key: str | None) -> Path | None:
        """Return the folder of an evaluation's saved model, if it is whole: its card comes last."""
        name = f"{MODELS}/{key}"
        return self.folder / name if f"{name}/{CARD}" in self._files else None

    def rows(self, key: str | None) -> Path | None:
        """Return the file of an evaluation's predictions, if it has one."""
        name = rows_file(str(key))
        return self.folder / name if name in self._files else None

    def note_model(self, key: str | None, fits: Sequence[str]) -> None:
        """Note that an evaluation's saved model, if it has one, holds these fits' weights."""
        if (name := f"{MODELS}/{key}/{WEIGHTS}") in self._files:
            for index, fit in enumerate(fits):
                self._in_models.setdefault(fit, []).append(Copy(name, f"{index}/"))

    def has(self, fit: str) -> bool:
        """Return whether the folder holds an undamaged copy of this fit's weights."""
        return self._intact_copy(fit) is not None

    def checkpoint(self, fit: str) -> Checkpoint:
        """Return the verified weights of a fit that the folder `has`."""
        copy = self._intact_copy(fit)
        content = self._read(copy.file) if copy else None
        if not copy or content is None:
            raise Halted(f"The weights of a fit in {self.folder} were damaged during this run.")
        if self._checksum(copy.file):
            return Checkpoint(content, copy.prefix)
        return Checkpoint(content, copy.prefix, self._fits[fit].validation_nll)

    def drop(self, fits: Collection[str]) -> None:
        """Delete these fits' checkpoints, and any of which a saved model is an intact copy."""
        for fit in {*fits, *self._in_models}:
            name = checkpoint_file(fit)
            if name not in self._files:
                continue
            if fit in fits or any(self._is_intact(copy.file) for copy in self._in_models[fit]):
                (self.folder / name).unlink(missing_ok=True)
                self._files.remove(name)

    def _intact_copy(self, fit: str) -> Copy | None:
        for copy in (Copy(checkpoint_file(fit)), *reversed(self._in_models.get(fit, []))):
            if copy.file in self._files and self._is_intact(copy.file):
                return copy
        return None

    def _is_intact(self, name: str) -> bool:
        if name not in self._intact:
            self._intact[name] = self._read(name) is not None
        return self._intact[name]

    def _read(self, name: str) -> bytes | None:
        """Return the content of a file of weights, or None if it or its model's card is damaged."""
        try:
            content = (self.folder / name).read_bytes()
            if checksum := self._checksum(name):
                return content if sha256(content).hexdigest() == checksum else None
            with safe_open(self.folder / name, "numpy"):  # It refuses a truncated file.
                return content
        except (OSError, ValueError, SafetensorError):
            return None

    def _checksum(self, name: str) -> str | None:
        """Return a file's recorded checksum, or None if an earlier release wrote it without one."""
        if name.startswith(CHECKPOINTS):
            return self.checksums.get(name)
        card = json.loads((self.folder / name).with_name(CARD).read_bytes())
        checksums: dict[str, str] = card.get("checksums", {})
        return checksums.get(WEIGHTS)
