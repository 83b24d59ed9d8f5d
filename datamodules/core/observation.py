"""Finds what a user's code depends on, by watching it run.

Python's audit events show each file that is opened and each folder that is listed. Its profiling
events show the environment variables that are read, the modules that are imported, and the paths
that are handed to libraries, which may open them in compiled code.
"""

# Any string is tried as a path, and unlike pathlib, os.path raises no error for an odd one.
# ruff: noqa: PTH100, PTH109, PTH110, PTH113, PTH118, PTH120

import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, Literal

from datamodules.core.code_origins import importing_afresh, origin_of
from datamodules.core.dependencies import Dependency, Stamp, stamp
from datamodules.core.user_code import Code, forget_loaded_code

SETTINGS_SUFFIXES = (".py", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg")
_WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".npy", ".npz", ".pkl")
_AUDITED = {"open", "sqlite3.connect", "os.listdir", "os.scandir"}
_WRITING = os.O_WRONLY | os.O_APPEND | os.O_CREAT
_EXISTENCE_TESTS = ("exists", "is_file", "isfile")
_READS_VARIABLE = type(os.environ).__getitem__.__code__
_MACHINE_VARIABLES = re.compile(
    r"(CUDA|NCCL|OMP|MKL|OPENBLAS|XDG|LC|MALLOC)_.*"
    r"|SLURM_(?!ARRAY_TASK_ID).*"  # A job array's index often chooses the network.
    r"|_|HOME|PATH|PWD|USER|SHELL|TERM|LANG|COLUMNS|LINES|HOSTNAME|TMPDIR|LOCAL_RANK|WORLD_SIZE"
    r"|.*((HF|HUB|API|ACCESS|AUTH)_(TOKEN|KEY)|SECRET|PASSWORD)"
)
"""Variables that describe a machine or a login, and so differ between workers of one study."""

Reader = Literal["user", "library"]
_observers: dict[int, "_Observer"] = {}
"""The observer that is at work in each thread."""


def observe(
    action: Callable[[], object], codes: Iterable[Code], unless_in: str | None = None
) -> tuple[Dependency, ...]:
    """Run `action`, which loads and uses these `codes`, and return what the user's code read.

    Reads are left out if they happen inside a call from a module whose name starts with
    `unless_in`. So are files and folders that the code writes to, such as logs.

    Run the action once before. Its libraries are then imported, which is several times slower
    under observation, and any cache is filled, so that it reads what every later run will.
    """
    observer = _Observer(list(codes), unless_in)
    observer.run(action)
    return observer.dependencies()


class _Observer:
    """A record of what a user's code reads and writes during one run."""

    def __init__(self, codes: list[Code], unless_in: str | None) -> None:
        self.unless_in, self.start = unless_in, os.getcwd()
        self.sources = {
            os.path.abspath(Path(code.path).parent / name): text
            for code in codes
            for name, text in code.sources
        }
        self.files: dict[str, Stamp | None] = {}
        """The files that were read, each with the stamp that it had when it was first seen."""
        self.named: set[str] = set()
        """The files that the user's code named itself."""
        self.written: set[str] = set()
        self.folders: dict[str, Stamp | None] = {}
        self.variables: set[str] = set()

    def run(self, action: Callable[[], object]) -> None:
        forget_loaded_code()
        self._outermost = sys._getframe()
        with importing_afresh(), _listening(self):
            action()
        seen = self.files | self.folders
        self.written |= {path for path, before in seen.items() if stamp(path) != before}

    def dependencies(self) -> tuple[Dependency, ...]:
        repeated = {os.path.abspath(path) for path in self.named} - self.named
        files = sorted(
            path
            for path in self.files.keys() - self.written - repeated
            if os.path.isfile(path) or (path in self.named and not os.path.exists(path))
        )
        # A project's own folder is left out, since results and notes come and go there.
        project_folders = {self.start, *map(os.path.dirname, self.sources)}
        listed = self.folders.keys() - self.written
        folders = sorted(path for path in listed if os.path.abspath(path) not in project_folders)
        texts = list(self.sources.values())
        for path in files:
            if path.endswith(SETTINGS_SUFFIXES) and os.path.isfile(path):
                texts.append(Path(path).read_text(errors="replace"))
        return (
            *(Dependency.read("file", path, path in self.named) for path in files),
            *(Dependency.read("folder", path) for path in folders),
            *(Dependency.read("variable", name) for name in _mentioned(self.variables, texts)),
        )

    def on_audit(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        """Note a file that is opened, or a folder that is listed."""
        if not isinstance(arguments[0], str | bytes | os.PathLike):
            return
        if not (reader := self._reader(frame)):
            return
        path = self._as_given(arguments[0])
        if event == "open" and arguments[2] & _WRITING:
            self.written.add(path)
        elif event in ("os.listdir", "os.scandir"):
            if reader == "user":
                self.folders.setdefault(path, stamp(path))
        elif reader == "user":
            self._note_file(path, named=True)
        elif path.endswith(SETTINGS_SUFFIXES + _WEIGHTS_SUFFIXES) and origin_of(path) == "user":
            # A library also reads its own settings and credentials, which shape no network.
            self._note_file(path, named=False)
            if Path(path).name == "config.json":  # Compiled code opens the weights beside it.
                for weights in Path(path).parent.glob("*.safetensors"):
                    self._note_file(str(weights), named=False)

    def on_profile(self, frame: FrameType, event: str, _: object) -> None:
        """Note a variable that is read, a module that is imported, or a path that is passed on."""
        if event != "call":
            if event == "return" and "safe_open" in frame.f_code.co_names:
                self._note_safetensors(frame)
            return
        code, caller = frame.f_code, frame.f_back
        if code is _READS_VARIABLE:
            if self._reader(frame):
                self.variables.add(frame.f_locals["key"])
        elif code.co_name == "<module>":
            if self._reader(frame) and origin_of(code.co_filename) == "user":
                self._note_file(os.path.abspath(code.co_filename), named=False)
        elif caller and origin_of(caller.f_code.co_filename) == "user":
            self._note_arguments(frame)

    def _note_arguments(self, frame: FrameType) -> None:
        """Note the files whose paths the user's code has passed to the function of this frame."""
        name, origin = frame.f_code.co_name, origin_of(frame.f_code.co_filename)
        may_be_missing = origin == "standard" and name in _EXISTENCE_TESTS
        # A path's __fspath__ is called straight from the user's frame by compiled functions.
        if origin == "library" or may_be_missing or name == "__fspath__":
            for path in _paths_among(frame.f_locals.values()):
                if (may_be_missing or os.path.isfile(path)) and self._reader(frame):
                    self._note_file(self._as_given(path), named=True)

    def _note_safetensors(self, frame: FrameType) -> None:
        """Note the file that this frame gave to `safe_open`, which raises no audit event."""
        code = frame.f_code
        if origin_of(code.co_filename) != "user" or not self._reader(frame):
            return
        used_globals = map(frame.f_globals.get, code.co_names)
        for path in _paths_among([*code.co_consts, *frame.f_locals.values(), *used_globals]):
            for place in (path, os.path.join(os.path.dirname(code.co_filename), path)):
                if path.endswith(".safetensors") and os.path.isfile(place):
                    self._note_file(self._as_given(place), named=True)

    def _note_file(self, path: str, named: bool) -> None:
        whole = os.path.abspath(path)
        if whole in self.sources or whole.endswith(".pyc") or origin_of(whole) != "user":
            return
        if whole.startswith(("/proc/", "/sys/", "/dev/")):
            return
        self.files.setdefault(path, stamp(path))
        if named:
            self.named.add(path)

    def _as_given(self, path: Any) -> str:
        """Return the path as text.

        A relative one stays relative, to follow the working directory.
        """
        text = os.fsdecode(path)
        return os.path.normpath(text) if os.getcwd() == self.start else os.path.abspath(text)

    def _reader(self, innermost: FrameType) -> Reader | None:
        """Return who is reading: the user's code, a library on its behalf, or None for neither."""
        reader: Reader = "user"
        is_users = False
        frame: FrameType | None = innermost
        while frame and frame is not self._outermost:
            module = str(frame.f_globals.get("__name__"))
            if module == __name__ or (self.unless_in and module.startswith(self.unless_in)):
                return None
            if not is_users:
                if frame.f_code.co_name == "_find_and_load" or module == "linecache":
                    return None  # A library is starting up, or a warning is quoting a line.
                origin = origin_of(frame.f_code.co_filename)
                is_users = origin == "user"
                if origin == "library":
                    reader = "library"
            frame = frame.f_back
        return reader if is_users else None


@contextmanager
def _listening(observer: _Observer) -> Iterator[None]:
    _add_audit_hook()
    profiler: Any = sys.getprofile()
    _observers[threading.get_ident()] = observer
    sys.setprofile(observer.on_profile)
    try:
        yield
    finally:
        if hasattr(profiler, "enable"):  # cProfile's profiler is an object, not a function.
            profiler.enable()
        else:
            sys.setprofile(profiler)
        del _observers[threading.get_ident()]


@cache
def _add_audit_hook() -> None:
    """Add the audit hook. This is cached to run only once, since Python cannot remove a hook."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _AUDITED and (observer := _observers.get(threading.get_ident())):
            observer.on_audit(event, arguments, sys._getframe(1))

    sys.addaudithook(hook)


def _paths_among(values: Iterable[Any]) -> Iterator[str]:
    """Yield the strings and paths among the values, and within `*args` and `**kwargs`."""
    for value in list(values):
        items = [value]
        if type(value) in (tuple, list, dict):
            items = list(value.values() if type(value) is dict else value)
        for item in items:
            if issubclass(type(item), str | Path):
                yield str(item)


def _mentioned(variables: Iterable[str], texts: Iterable[str]) -> list[str]:
    """Return the variables that the user's files name, wholly or by a part such as `NET_`.

    The others were read by a library for its own ends, or by a loop over the whole environment.
    """
    words = {word for text in texts for word in re.findall(r"\w{1,100}", text)}
    prefixes = tuple(word for word in words if word.isupper() and word.endswith("_"))
    suffixes = tuple(word for word in words if word.isupper() and word.startswith("_"))
    lowered = set(map(str.lower, words))
    return sorted(
        name
        for name in variables
        if name.lower() in lowered or name.startswith(prefixes) or name.endswith(suffixes)
        if not _MACHINE_VARIABLES.fullmatch(name)
    )
