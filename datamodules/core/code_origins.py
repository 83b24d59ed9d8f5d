"""Tells a user's own Python files from those of the standard library and of installed packages."""

import json
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from datamodules.core.user_imports import OURS

Origin = Literal["standard", "library", "user"]
_INSTALLED = ("site-packages", "dist-packages")
_LIBRARIES = ("torch", "lightning", "transformers")


@cache
def origin_of(filename: str) -> Origin:
    """Return whether a file belongs to the standard library, to another library or to the user.

    A package that was installed from source counts as the user's, unless this project runs on it.
    """
    if filename.startswith("<"):  # Frozen into the interpreter, or generated.
        return "standard"
    path = Path(filename).absolute()
    folders = path.parents
    if not _installed_from_source().isdisjoint((path, *folders)):
        return "user"
    if any(folder.name in _INSTALLED or folder in _library_folders() for folder in folders):
        return "library"
    return "standard" if Path(sysconfig.get_path("stdlib")) in folders else "user"


@cache
def _library_folders() -> set[Path]:
    """Return the folders of this project's packages and of its main libraries."""
    folders = {Path(__file__).absolute().parents[2] / package for package in OURS}
    for spec in map(find_spec, _LIBRARIES):
        if spec and spec.origin:
            package = Path(spec.origin).parent
            is_among_others = any(package.parent.glob("*.dist-info"))  # As by pip's --target.
            folders.add(package.parent if is_among_others else package)
    return folders


@cache
def _installed_from_source() -> set[Path]:
    """Return the packages and modules that pip has copied from a folder or a repository.

    Unlike a release from an index, such code changes while its version stays the same.
    """
    places = set()
    for distribution in distributions():
        source = json.loads(distribution.read_text("direct_url.json") or "{}")
        by_conda = "conda" in (distribution.read_text("INSTALLER") or "")  # It builds from folders.
        if by_conda or not ("dir_info" in source or "vcs_info" in source):
            continue
        top_names = {file.parts[0] for file in distribution.files or () if file.suffix == ".py"} - {
            ".."
        }
        if top_names.isdisjoint((*OURS, *_LIBRARIES)):
            places |= {Path(str(distribution.locate_file(top))).absolute() for top in top_names}
    return places


@contextmanager
def importing_afresh() -> Iterator[None]:
    """Hide the user's modules that are already imported, so that an import runs them again."""
    user_packages, other_packages = set(), {"__main__", "__mp_main__"}
    for name, module in sys.modules.copy().items():
        if not (file := _file_of(module)):
            continue
        # A compiled module cannot be imported twice, so its whole package stays.
        if origin_of(file) == "user" and not file.endswith(tuple(EXTENSION_SUFFIXES)):
            user_packages.add(_package(name))
        else:
            other_packages.add(_package(name))
    names = [
        name for name in sys.modules.copy() if _package(name) in user_packages - other_packages
    ]
    hidden = {name: sys.modules.pop(name) for name in names}
    try:
        yield
    finally:
        imported_again = set(map(_package, sys.modules.copy()))
        for name, module in hidden.items():
            if _package(name) not in imported_again:
                sys.modules[name] = module


def forget_modules(paths: set[str]) -> None:
    """Make the next import of any of these files run it again."""
    for name, module in sys.modules.copy().items():
        if name != "__main__" and _file_of(module) in paths:
            del sys.modules[name]


def _package(module_name: str) -> str:
    return module_name.partition(".")[0]


def _file_of(module: object) -> str:
    """Return the module's file from its `__dict__`, since other access makes a lazy one import."""
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else ""
