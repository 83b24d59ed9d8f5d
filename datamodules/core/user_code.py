"""Reads and runs a user's own Python code, which a study names as `FILE.py:NAME`."""

import hashlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from modulefinder import ModuleFinder
from pathlib import Path
from tempfile import TemporaryDirectory
from tokenize import open as open_source
from types import ModuleType
from typing import Any, Self

from datamodules.core.code_origins import forget_modules
from datamodules.core.dependencies import Dependency
from datamodules.core.errors import InputError, unknown
from datamodules.core.user_imports import OURS, RenamingFinder, clashes

PRETRAINED = "hf:"
_PACKAGE_DIRECTORY = 5  # modulefinder's code for one
_REMEDY = "Put that back as it was, or run the study again, with --redo if it has only moved."
_unpacked: list[TemporaryDirectory[str]] = []
"""The temporary folders that stored code runs from. Holding them here keeps them from deletion."""


def is_pretrained(name: str) -> bool:
    """Return whether a model's name has the form `hf:NAME`."""
    return name.startswith(PRETRAINED)


def is_code(name: str) -> bool:
    """Return whether a name refers to a Python file."""
    return ".py:" in name or name.endswith(".py")


def short_name(reference: str) -> str:
    """Return the name that results use, such as `net.build` for `models/net.py:build`."""
    if is_pretrained(reference):
        folder = Path(reference.removeprefix(PRETRAINED))
        if folder.is_absolute():
            return PRETRAINED + folder.name
    if ".py:" not in reference:
        return reference
    file, _, name = reference.rpartition(":")
    return f"{Path(file).stem}.{name}"


@dataclass(frozen=True)
class Code:
    """A function or class in a user's file, together with the file's text.

    Since it holds the text, it runs the same on a cluster, in a saved model, and after the file has
    been edited.
    """

    path: str
    name: str
    sources: tuple[tuple[str, str], ...]
    """The file, and the modules beside it that it imports: each a relative path and its text."""
    dependencies: tuple[Dependency, ...] = ()
    """The other things that it read in a trial run. Only their digests are held, so they are
    checked at each use."""
    offers_input_shape: bool = False
    """Whether an argument `input_shape=None` is given the shape. It is False in saved models whose
    networks were built without it."""

    @classmethod
    def read(cls, reference: str) -> Self:
        """Read `FILE.py:NAME` and the modules beside it that it imports, without running them."""
        file, _, name = reference.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise InputError(f"Write {reference} as FILE.py:NAME, such as net.py:build.")
        path = Path(file).expanduser().absolute()
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        finder = _Finder([str(path.parent)])
        with reporting_user_errors(str(path)):
            finder.run_script(str(path))
            found = {getattr(module, "__file__", None) or "" for module in finder.modules.values()}
            paths = sorted(Path(file) for file in found if file.endswith(".py"))
            sources = [(p.relative_to(path.parent).as_posix(), _text(p)) for p in paths]
        forget_loaded_code()  # What it reads on import may have changed since it was last loaded.
        return cls(str(path), name, tuple(sources), offers_input_shape=True)

    @property
    def digest(self) -> str:
        """The digest of its name and its text, wherever the files lie."""
        return hashlib.sha256(repr((self.name, self.sources)).encode()).hexdigest()[:16]

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"

    def load(self) -> Any:
        """Run the file, unless it is loaded already, and return the named function or class."""
        module = _module(self)
        if not callable(getattr(module, self.name, None)):
            names = [name for name, value in vars(module).items() if callable(value)]
            raise unknown(f"function or class of {self.path}", self.name, names or ["(none)"])
        return getattr(module, self.name)

    def check_dependencies(self) -> None:
        """Raise an InputError if the code would no longer do what it did in its trial run."""
        for dependency in self.dependencies:
            if change := dependency.change():
                forget_loaded_code()
                raise InputError(
                    f"{self} reads {dependency}, which {change}, so it may no longer be the "
                    f"network that the study began with. {_REMEDY}"
                )


def forget_loaded_code() -> None:
    """Make the next `Code.load` run its file again."""
    _module.cache_clear()


@contextmanager
def reporting_user_errors(what: str) -> Iterator[None]:
    """Turn a failure of the user's code into one message, with the line where it happened."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = [frame for frame in frames if frame.filename in what]
        line = f" at line {user_frames[-1].lineno}" if user_frames else ""
        # The file may be a copy of a notebook's code, whose line numbers the user has never seen.
        text = f"\n    {user_frames[-1].line}" if user_frames and user_frames[-1].line else ""
        raise InputError(f"{what} failed{line}: {type(error).__name__}: {error}{text}") from error


class _Finder(ModuleFinder):
    """A ModuleFinder that also follows imports into folders without an `__init__.py`."""

    def find_module(self, name: str, path: Any, parent: Any = None) -> Any:
        try:
            return super().find_module(name, path, parent)
        except AttributeError:
            return None, str(Path((path or self.path)[0], name)), ("", "", _PACKAGE_DIRECTORY)

    def load_package(self, fqname: str, pathname: str) -> Any:
        if Path(pathname, "__init__.py").exists():
            return super().load_package(fqname, pathname)
        package = self.add_module(fqname)
        vars(package)["__path__"] = [pathname]
        return package


def _text(path: Path) -> str:
    with open_source(path) as file:
        return file.read()


@cache
def _module(code: Code) -> ModuleType:
    """Run the code's main file as a new module, in which the modules beside it can be imported."""
    path = _folder(code) / Path(code.path).name
    for name, _ in code.sources:  # An earlier version of a neighbour may still be loaded.
        module_name = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        if name != path.name and module_name.partition(".")[0] not in OURS:
            sys.modules.pop(module_name, None)
    forget_modules({dependency.name for dependency in code.dependencies})
    with suppress(ValueError):
        sys.path.remove(str(path.parent))
    importlib.invalidate_caches()
    module = sys.modules[f"own_{code.digest}"] = ModuleType(f"own_{code.digest}")
    module.__file__ = str(path)
    neighbours = dict(code.sources).keys() - {path.name}
    if clashes(path.parent, neighbours):
        # It stays off the search path, where a new worker would take its packages for ours.
        finder = RenamingFinder(path.parent, neighbours, f"beside_{code.digest}")
        sys.meta_path.insert(0, finder)
        vars(module)["__builtins__"] = finder.builtins
    else:
        sys.path.insert(0, str(path.parent))
    with reporting_user_errors(code.path):
        exec(compile(dict(code.sources)[path.name], code.path, "exec"), vars(module))
    return module


def _folder(code: Code) -> Path:
    """Return the folder to run the code from.

    That is its own folder if the files there are unchanged, since it may read data that lies beside
    them. Otherwise the stored text is written to a temporary folder.
    """
    folder = Path(code.path).parent
    with suppress(OSError, SyntaxError, UnicodeError):
        if all(_text(folder / name) == text for name, text in code.sources):
            return folder
    reads_files = any(each.required and Path(each.name).is_absolute() for each in code.dependencies)
    if reads_files and any("__file__" in text for _, text in code.sources):
        raise InputError(
            f"{code} reads files that lie beside it, so it runs only from its own folder. But it "
            f"or a module that it imports is missing there, or has changed. {_REMEDY}"
        )
    _unpacked.append(TemporaryDirectory())
    folder = Path(_unpacked[-1].name)
    for name, text in code.sources:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder
