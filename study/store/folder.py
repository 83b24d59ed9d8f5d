"""The study folder, the one source of truth. Only the driver writes, and only by renaming."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeVar

import yaml
from filelock import FileLock, Timeout
from pydantic import ValidationError

from datamodules.core.errors import InputError
from study.config.loading import FOLDER_CONFIG
from study.core.atomic import PARTIAL, write_atomically
from study.core.records import Outcome, Plain
from study.store.runs import FORMAT, Arm, Manifest, Record, Run, RunRecord

_MANIFEST, _LOCK, _MODELS = "study.json", ".lock", "models"
_IGNORED = {_LOCK, _MANIFEST + PARTIAL, ".DS_Store", "Thumbs.db", "desktop.ini"}

Versioned = TypeVar("Versioned", Manifest, Record)


class _Header(Plain):
    """The one field that every format has."""

    format: int


class FolderInUseError(InputError):
    """Another process holds the folder's lock."""


def latest_folder(parent: Path) -> Path:
    manifests = list(parent.glob(f"*/{_MANIFEST}"))
    if not manifests:
        raise InputError(f"There is no study in {parent}/. Name a study folder, or run a study.")
    return max(manifests, key=lambda path: path.stat().st_mtime).parent


class StudyFolder:
    """A folder's content, read without changing it. It need not exist yet."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.outcomes: dict[str, Outcome] = {}
        self.runs: dict[str, RunRecord] = {}
        self.damaged: list[Path] = []
        """Records that cannot be read. They stay in place, and count as missing."""
        self._files = 0
        self._models: set[str] = set()
        self.previous = self._read_manifest()
        """The plan that the folder held when it was opened, if any."""
        self._manifest = self.previous
        self._read_new_records()

    @classmethod
    def existing(cls, path: str | Path) -> Self:
        if not (Path(path).expanduser() / _MANIFEST).is_file():
            raise InputError(f"{path} is not a study folder: it has no {_MANIFEST}.")
        return cls(path)

    @property
    def manifest(self) -> Manifest:
        assert self._manifest is not None
        return self._manifest

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's one writer. The lock ends with the process, however that ends."""
        lock = FileLock(self.path / _LOCK, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise FolderInUseError(
                f"Another run is using {self.path}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            self._read_new_records()  # Another run may have ended since the folder was opened.
            yield
        finally:
            lock.release()

    def adopt(self, manifest: Manifest) -> None:
        """Make this the folder's plan. The records of earlier plans stay."""
        self._manifest = manifest
        write_atomically(self.path / _MANIFEST, manifest.model_dump_json(indent=1))
        config = yaml.safe_dump(manifest.config, sort_keys=False, default_flow_style=None)
        write_atomically(self.path / FOLDER_CONFIG, config)

    def add(self, record: Record) -> None:
        """Models go first, so that a recorded training always has its model."""
        for key, outcome in record.outcomes.items():
            for name, content in outcome.model.items():
                write_atomically(self.path / _MODELS / key / name, content)
                self._models.add(key)
            outcome.model.clear()
        self._files += 1
        write_atomically(self.path / "records" / f"{self._files:06}.json", record.model_dump_json())
        self._index(record)

    def drop_unchosen_models(self) -> None:
        """Those of trials that a later one beat. Until a search ends, any of them may win."""
        unchosen = self._models - {
            key for own in self.runs.values() for key in (own.chosen, own.final)
        }
        of_ended_runs = {key for record in self.runs.values() for key in record.trainings}
        for key in unchosen & of_ended_runs:
            shutil.rmtree(self.path / _MODELS / key, ignore_errors=True)
            self._models.remove(key)

    def run(self, arm: Arm, seed: int) -> Run | None:
        """The finished run, or None while a part of it is missing."""
        record = self.runs.get(arm.runs[seed])
        if record is None or not all(key in self.outcomes for key in record.trainings):
            return None
        if record.crashed and all(
            self.outcomes[key].status != "failed" for key in record.trainings
        ):
            return None  # A second try has mended the crash, but has not got to the end.
        return Run(
            arm,
            seed,
            trainings=[self.outcomes[key] for key in record.trainings],
            trials=[self.outcomes[key] for key in record.trials],
            chosen=self.outcomes[record.chosen],
            final=self.outcomes[record.final],
            versions=record.versions,
            model=self.path / _MODELS / record.final if record.final in self._models else None,
        )

    def finished_runs(self) -> list[Run]:
        runs = (self.run(arm, seed) for arm in self.manifest.arms for seed in arm.runs)
        return [run for run in runs if run]

    def _read_manifest(self) -> Manifest | None:
        path = self.path / _MANIFEST
        if path.is_file():
            if manifest := _read(path, Manifest):
                return manifest
            raise InputError(f"{path} is damaged or is not a study's. Choose another --out.")
        if self.path.is_file():
            raise InputError(f"{self.path} is a file, not a folder. Choose another --out.")
        others = sorted({child.name for child in self.path.glob("*")} - _IGNORED)
        if others:
            raise InputError(
                f"{self.path} holds something other than a study, such as {others[0]}. "
                "Choose a new or empty folder with --out."
            )
        return None

    def _read_new_records(self) -> None:
        """In the order of writing, so that a second try replaces a failure."""
        self._models = {path.name for path in (self.path / _MODELS).glob("*")}
        paths = (self.path / "records").glob("*.json")
        for number, path in sorted((int(p.stem), p) for p in paths if p.stem.isdecimal()):
            if number > self._files:
                self._files = number
                if record := _read(path, Record):
                    self._index(record)
                else:
                    self.damaged.append(path)

    def _index(self, record: Record) -> None:
        self.outcomes |= record.outcomes
        self.runs |= record.runs


def _read(path: Path, kind: type[Versioned]) -> Versioned | None:
    try:
        content = path.read_bytes()
        if (version := _Header.model_validate_json(content).format) <= FORMAT:
            return kind.model_validate_json(content)
    except ValidationError:
        return None
    raise InputError(
        f"{path} has format {version}, and this release reads formats up to {FORMAT}. "
        "Upgrade the package to open it."
    )
