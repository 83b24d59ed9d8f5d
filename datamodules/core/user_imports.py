"""Lets a user's file import packages of its own that have the names of this project's."""

import builtins
import importlib.util
import sys
from collections.abc import Collection
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

OURS = ("study", "datamodules")
"""This project's top-level packages."""


def clashes(folder: Path, files: Collection[str]) -> set[str]:
    """Return those top-level names among a user's `files` that this project's packages have too.

    There are none in this project's own checkout, where the names do mean its packages.
    """
    is_ours = folder.resolve() == Path(__file__).resolve().parents[2]
    return set() if is_ours else _top_names(files) & set(OURS)


def _top_names(files: Collection[str]) -> set[str]:
    return {name.removesuffix(".py").partition("/")[0] for name in files}


class RenamingFinder:
    """An import finder that loads a user's clashing packages under the package name `prefix`.

    Each module that it loads gets an `__import__` of its own, by which `import datamodules` leads
    to the user's package and not to this project's.
    """

    def __init__(self, folder: Path, files: Collection[str], prefix: str) -> None:
        self.folder, self.prefix, self.renamed = folder, prefix, clashes(folder, files)
        self.other_names = _top_names(files) - self.renamed
        self.builtins = vars(builtins) | {"__import__": self._import}
        spec = ModuleSpec(prefix, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[prefix] = importlib.util.module_from_spec(spec)

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in (self.prefix, *self.other_names):
            return None
        spec = PathFinder.find_spec(name, path or [str(self.folder)])
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, str(spec.origin), self.builtins)
        return spec

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if level or (top := name.partition(".")[0]) not in self.renamed:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.prefix}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.prefix}.{top}"]


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, names: dict[str, Any]) -> None:
        super().__init__(name, path)
        self.names = names

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.names
        super().exec_module(module)
