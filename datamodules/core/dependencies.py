"""The files, folders and environment variables that a user's code depends on."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

Kind = Literal["file", "folder", "variable"]
Stamp = tuple[int, int, int, int]
"""A file's inode, size and times of change."""


@dataclass(frozen=True)
class Dependency:
    """One thing that the code read. Only a digest is kept, since the content may be private."""

    kind: Kind
    name: str
    """The variable's name, or the path as the code gave it, which may be relative."""
    digest: str | None
    """The digest of the file's bytes, of the names in the folder or of the variable's value. It is
    None if there was no such thing."""
    required: bool = True
    """Whether it must still be there later. It need not be if a library or an import found it,
    since they may find it elsewhere next time."""

    @classmethod
    def read(cls, kind: Kind, name: str, required: bool = True) -> Self:
        """Return the dependency with the digest that it has now."""
        return cls(kind, name, _current_digest(kind, name), required)

    def __str__(self) -> str:
        return f"the environment variable {self.name}" if self.kind == "variable" else self.name

    def change(self) -> str | None:
        """Return a phrase that says how it differs now, or None if it is unchanged."""
        digest = _current_digest(self.kind, self.name)
        if digest == self.digest:
            return None
        if digest is None:
            return "is missing here" if self.required else None
        return "was not there before" if self.digest is None else "has changed"


def joint_digest(dependencies: Iterable[Dependency]) -> str:
    """Return one digest of them all. It leaves out directories, so that a project can be moved."""
    parts = sorted(
        (each.kind, "" if each.kind == "folder" else Path(each.name).name, each.digest or "")
        for each in dependencies
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def stamp(path: str) -> Stamp | None:
    """Return a value that changes whenever the path is written to, or None if it does not exist."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _current_digest(kind: Kind, name: str) -> str | None:
    if kind != "variable":
        return _path_digest(kind, name, stamp(name))
    value = os.environ.get(name)
    return None if value is None else hashlib.sha256(os.fsencode(value)).hexdigest()


@lru_cache(maxsize=4096)
def _path_digest(kind: Kind, path: str, stamp: Stamp | None) -> str | None:
    """Return the digest of a file or a folder, which is read again only if its `stamp` changes."""
    try:
        if kind == "folder":
            entries = (entry.name for entry in Path(path).iterdir())
            names = sorted(name for name in entries if not name.startswith((".", "__")))
            return hashlib.sha256(repr(names).encode()).hexdigest()
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
