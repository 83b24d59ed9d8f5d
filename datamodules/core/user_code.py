"""A user's own Python code, named as FILE:NAME."""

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
from datamodules.core.user_imports import OURS, Renaming, clashes

PRETRAINED = "hf:"
_PACKAGE_DIRECTORY = 5  # modulefinder's code for one
_REMEDY = "Put that back as it was, or run the study again, with --redo if it has only moved."
_unpacked: list[TemporaryDirectory[str]] = []


def is_pretrained(name: str) -> bool:
    return name.startswith(PRETRAINED)


def is_code(name: str) -> bool:
    return ".py:" in name or name.endswith(".py")


def short_name(reference: str) -> str:
    """What results call it: `net.build` for `models/net.py:build`. Other names are kept."""
    if (
        is_pretrained(reference)
        and (folder := Path(reference.removeprefix(PRETRAINED))).is_absolute()
    ):
        return PRETRAINED + folder.name
    file, _, name = reference.rpartition(":")
    return f"{Path(file).stem}.{name}" if ".py:" in reference else reference


@dataclass(frozen=True)
class Code:
    """It carries its text, so it is the same on a cluster, in a kept model, and after an edit."""

    path: str
    name: str
    sources: tuple[tuple[str, str], ...]
    """The file, and the modules beside it that it imports: each a relative path and its text."""
    dependencies: tuple[Dependency, ...] = ()
    """What else it read in a trial run. These are not carried, so they are checked at each use."""
    offers_input_shape: bool = False
    """False in the saved models of releases that left an argument `input_shape` at its default."""

    @classmethod
    def read(cls, reference: str) -> Self:
        file, _, name = reference.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise InputError(f"Write {reference} as FILE.py:NAME, such as net.py:build.")
        path = Path(file).expanduser().absolute()
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        finder = _Finder([str(path.parent)])
        with blamed(str(path)):
            finder.run_script(str(path))
            found = {getattr(module, "__file__", None) or "" for module in finder.modules.values()}
            paths = sorted(Path(file) for file in found if file.endswith(".py"))
            sources = [(p.relative_to(path.parent).as_posix(), _text(p)) for p in paths]
        forget_loaded_code()  # What it reads on import may have changed since it was last loaded.
        return cls(str(path), name, tuple(sources), offers_input_shape=True)

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.name, self.sources)).encode()).hexdigest()[:16]

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"

    def load(self) -> Any:
        module = _module(self)
        if not callable(getattr(module, self.name, None)):
            names = [name for name, value in vars(module).items() if callable(value)]
            raise unknown(f"function or class of {self.path}", self.name, names or ["(none)"])
        return getattr(module, self.name)

    def check_dependencies(self) -> None:
        """Raises an InputError if the code would no longer do what it did in its trial run."""
        for dependency in self.dependencies:
            if change := dependency.change():
                forget_loaded_code()
                raise InputError(
                    f"{self} reads {dependency}, which {change}, so it may no longer be the "
                    f"network that the study began with. {_REMEDY}"
                )


def forget_loaded_code() -> None:
    """Makes the next `Code.load` run its file again."""
    _module.cache_clear()


@contextmanager
def blamed(what: str) -> Iterator[None]:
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
    """Also follows imports into folders that have no __init__.py, where the original crashes."""

    def find_module(self, name: str, path: Any, parent: Any = None) -> Any:
        try:
            return super().find_module(name, path, parent)
        except AttributeError:
            return None, str(Path((path or self.path)[0], name)), ("", "", _PACKAGE_DIRECTORY)

    def load_package(self, fqname: str, pathname: str) -> Any:
        if Path(pathname, "__init__.py").exists():
            return super().load_package(fqname, pathname)
        vars(package := self.add_module(fqname))["__path__"] = [pathname]
        return package


def _text(path: Path) -> str:
    with open_source(path) as file:
        return file.read()


@cache
def _module(code: Code) -> ModuleType:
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
    if clashes(path.parent, files := dict(code.sources).keys() - {path.name}):
        # It stays off the search path, where a new worker would take its packages for ours.
        sys.meta_path.insert(0, finder := Renaming(path.parent, files, f"beside_{code.digest}"))
        vars(module)["__builtins__"] = finder.builtins
    else:
        sys.path.insert(0, str(path.parent))
    with blamed(code.path):
        exec(compile(dict(code.sources)[path.name], code.path, "exec"), vars(module))
    return module


def _folder(code: Code) -> Path:
    """Its own folder if that still holds this text, since it may read files that lie beside it."""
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
