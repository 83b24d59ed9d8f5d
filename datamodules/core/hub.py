"""A pretrained model's files, from huggingface.co or from a folder."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from datamodules.core.errors import InputError

_NEEDED = ("config.json", "*.safetensors")


def locate(source: str, named: str, more: tuple[str, ...] = ()) -> tuple[Path, str]:
    """The folder, and the digest of its config and weights.

    Args:
        named: How the user wrote the source, for messages.
        more: Patterns for further files, of which a model has some.
    """
    transformers()
    folder = Path(source).expanduser()
    if not folder.is_dir():
        folder = _download(source, named, more)
    folder = folder.absolute()
    if not _is_whole(folder):
        raise InputError(f"{named} lacks config.json or .safetensors weights.")
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _NEEDED for path in folder.glob(pattern)):
        status = path.stat()
        digest.update(_file_digest(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns)))
    return folder, digest.hexdigest()


@cache
def _file_digest(path: Path, _status: tuple[int, ...]) -> bytes:
    """A file is read once in a process, and again whenever its status has changed."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def transformers() -> ModuleType:
    """The library, without its progress bars and notices."""
    if not find_spec("transformers"):
        raise InputError(
            "A pretrained model needs the extra `pretrained`. In the project's folder, run: "
            "pip install -c constraints.txt '.[pretrained]'"
        )
    import transformers as library

    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    module: ModuleType = library
    return module


def _is_whole(folder: Path, more: Sequence[str] = ()) -> bool:
    found = [any(folder.glob(pattern)) for pattern in more]
    return all(any(folder.glob(pattern)) for pattern in _NEEDED) and (any(found) or not more)


@cache
def _download(name: str, named: str, more: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download

    patterns = [*_NEEDED, *more]
    with suppress(Exception):  # A copy that is there already needs no network.
        folder = Path(snapshot_download(name, allow_patterns=patterns, local_files_only=True))
        if _is_whole(folder, more):
            return folder
    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # Its errors share no base class.
        if more:  # A model may have none of the further files, so its copy may be whole.
            with suppress(Exception):
                return Path(
                    snapshot_download(name, allow_patterns=[*_NEEDED], local_files_only=True)
                )
        raise InputError(
            f"{named} is not a folder, and could not be downloaded from "
            f"https://huggingface.co/{name} ({type(error).__name__}). Check the name, or give the "
            "path of a folder that holds its config.json and model.safetensors."
        ) from error
