"""Replaces the Python objects among a study's settings by the paths of files in its folder."""

import hashlib
import keyword
import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.core.errors import InputError
from datamodules.core.sources import SOURCES
from study.config.file_names import MANIFEST
from study.config.user_files import FROM_PYTHON, SOURCE_KEYS
from study.core.atomic import write_atomically
from study.from_python.data import Files, StoredData, is_data, is_pair, store_frame, store_pair

_DEFAULT_NAME = "data"
_SCRIPT = "python.py"


class ObjectStore:
    """The place in a study folder for Python objects, each stored under the digest of its files.

    A changed object therefore never replaces the files that earlier results came from.

    Args:
        find_folder: Returns the study folder. It is called only if there is something to write.
    """

    def __init__(self, find_folder: Callable[[], Path]) -> None:
        self._find_folder = find_folder
        self._names: dict[tuple[str, str], object] = {}
        self._new_objects: list[Path] = []
        """The folders of the objects that the study did not hold before."""
        self._new_parents: list[Path] = []
        """The folders that had to be made above those, from the inside out."""

    def config(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Store the objects in a whole config, and return it with their paths instead.

        A config with one dataset may have that dataset's keys, such as `table`, at its top level.
        """
        if not SOURCES.keys().isdisjoint(settings) and "data" not in settings:
            source = {key: value for key, value in settings.items() if key in SOURCE_KEYS}
            settings = {k: v for k, v in settings.items() if k not in source} | {"data": source}
        return self.overrides(settings)

    def overrides(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Store the objects among these settings, and return them with their paths instead."""
        plain: dict[str, Any] = {}
        for key, value in settings.items():
            head, *rest = str(key).split(".")
            if head == "data" and not rest:
                plain[key] = self._all_data(value)
            elif head == "data" and len(rest) == 1:
                plain[key] = self._source(value, rest[0])
            elif head == "data" or head in SOURCE_KEYS:
                prefix, dot, field = key.rpartition(".")
                entry = self._source({field: value}, rest[0] if rest else _DEFAULT_NAME)
                plain |= {prefix + dot + field: item for field, item in entry.items()}
            else:
                plain[key] = self._setting(value, key)
        return plain

    def remove_unused(self) -> None:
        """Delete what this store has added to the folder, unless the study's plan now names it."""
        for folder in self._new_objects:
            plan = self._folder.with_name(MANIFEST)
            if not (plan.is_file() and folder.name.encode() in plan.read_bytes()):
                shutil.rmtree(folder, ignore_errors=True)
        for parent in self._new_parents:
            with suppress(OSError):  # It is not empty.
                parent.rmdir()

    @cached_property
    def _folder(self) -> Path:
        return self._find_folder().absolute() / FROM_PYTHON

    def _all_data(self, data: Any) -> Any:
        """Store the value of `data`, which is one dataset or several by name."""
        is_one_source = data is not None
        if isinstance(data, Mapping):
            is_one_source = any(
                not isinstance(data[key], Mapping) and not (is_pair(data[key]) and len(data) == 1)
                for key in SOURCES.keys() & data.keys()
            )
        if is_one_source:
            data = {_DEFAULT_NAME: data}
        return data and {name: self._source(source, name) for name, source in data.items()}

    def _source(self, source: Any, name: str) -> Any:
        """Store one dataset, and return its entry under `data`."""
        if is_pair(source):
            source = {"table": source}
        if is_data(source):
            raise InputError(
                f"data.{name} needs its target too: {{'table': frame, 'target': COLUMN}}, or a "
                "pair of arrays (X, y)."
            )
        if source is None:
            return source
        if not isinstance(source, Mapping):
            raise InputError(
                f"data.{name} cannot be this {type(source).__name__}. Give a pair (X, y) of dense "
                "arrays, {'table': frame_or_path, 'target': COLUMN}, {'folder': path}, or "
                "{'datamodule': a LightningDataModule's class}."
            )
        entry: dict[str, Any] = {}
        stored: dict[str, str] = {}
        for key, value in source.items():
            if key in SOURCES and is_pair(value):
                stored = self._write_data(store_pair(value, name))
            elif key == "table" and not isinstance(value, str | os.PathLike):
                stored = self._write_data(store_frame(value, name))
            elif key == "datamodule" and not isinstance(value, str | os.PathLike):
                entry[key] = self._code(value, "datamodule")
            elif key in ("target", "group", "time", "split_column") and isinstance(value, tuple):
                entry[key] = str(value)  # The name of a column under a MultiIndex.
            else:
                entry[key] = _plain(value)
        if "target" in stored and "target" in entry:
            raise InputError(f"data.{name} is a pair (X, y), so it takes no `target`.")
        return entry | stored

    def _setting(self, value: Any, key: object) -> Any:
        field = str(key).rpartition(".")[2]
        if field in ("models", "methods"):
            return self._names_or_code(value, field.removesuffix("s"))
        if isinstance(value, Mapping):  # `per_dataset` has models and methods too.
            return {inner: self._setting(item, inner) for inner, item in value.items()}
        return _plain(value)

    def _names_or_code(self, entries: Any, kind: str) -> list[Any]:
        is_list = isinstance(entries, Sequence) and not isinstance(entries, str)
        names = []
        for entry in entries if is_list else [entries]:
            if isinstance(entry, Mapping):
                names += [self._code(value, kind, str(name)) for name, value in entry.items()]
            elif callable(entry) or hasattr(entry, "rates"):  # `_code` refuses a rule's instance.
                names.append(self._code(entry, kind))
            else:
                names.append(_plain(entry))
        return names

    def _code(self, value: Any, kind: str, label: str | None = None) -> str:
        """Store a function or a class, and return its `FILE:NAME`.

        Args:
            kind: What it is, for messages: "model", "method" or "datamodule".
            label: The name that the user gave it, with any `@search` and `+step`.
        """
        # These load torch, which a study of a DataFrame alone does not need in this process.
        from torch import nn

        from study.from_python.definitions import CannotStoreError
        from study.from_python.script import Script

        if not callable(value) or isinstance(value, nn.Module):
            raise InputError(
                f"A {kind} should be a function or a class that makes a new one for each "
                f"training, not an instance of {type(value).__name__}."
            )
        label = label or self._name_for(value, kind)
        name = re.split("[@+]", label)[0]
        if not name.isidentifier() or keyword.iskeyword(name):
            raise InputError(f"The name of a {kind} must be a Python name, unlike '{name}'.")
        try:
            script = Script(name, value)
        except CannotStoreError as error:
            raise InputError(
                f"The {kind} '{name}' cannot be stored for the workers and the study folder, since "
                f"it needs {error}. {error.remedy}"
            ) from None
        return f"{self._write({_SCRIPT: script.text.encode()}) / _SCRIPT}:{label}"

    def _name_for(self, value: Any, kind: str) -> str:
        """Return the object's own name or else its kind, numbered if another has that name."""
        inner = value
        while isinstance(inner, partial):
            inner = inner.func
        own = getattr(inner, "__name__", type(inner).__name__)
        if not own.isidentifier():  # It is a lambda.
            own = kind
        name, number = own, 1
        while self._names.setdefault((kind, name), value) is not value:
            number += 1
            name = f"{own}_{number}"
        return name

    def _write_data(self, data: StoredData) -> dict[str, str]:
        folder = self._write(data.files)
        return {key: str(folder / path) for key, path in data.paths.items()} | data.settings

    def _write(self, files: Files) -> Path:
        digest = hashlib.sha256()
        for name, content in sorted(files.items()):
            digest.update(name.encode() + hashlib.sha256(content).digest())
        folder = self._folder / digest.hexdigest()[:16]
        try:
            if not folder.exists():
                self._new_objects.append(folder)
                self._new_parents += [parent for parent in folder.parents if not parent.exists()]
            for name, content in files.items():
                path = folder / name
                if not (path.is_file() and path.read_bytes() == content):
                    # Waiting for the disk after each of many images would take minutes.
                    write_atomically(path, content, sync=not name.endswith(".png"))
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
        return folder


def _plain(value: Any) -> Any:
    """Return paths as text, and NumPy's numbers and arrays as Python's."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.generic) or is_data(value):
        return np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value
