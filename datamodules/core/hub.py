"""Finds a pretrained model's files, on huggingface.co or in a local folder."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from datamodules.core.errors import InputError

_NEEDED = ("config.json", "*.safetensors")


def locate(source: str, as_written: str, optional: tuple[str, ...] = ()) -> tuple[Path, str]:
    """Return a model's folder, after any download, and the digest of its config and weights.

    Args:
        source: A model's name on huggingface.co, or the path of a folder.
        as_written: The source as the user wrote it, for error messages.
        optional: Patterns for further files to download, of which a model may have only some.
    """
    transformers()
    folder = Path(source).expanduser()
    if not folder.is_dir():
        folder = _download(source, as_written, optional)
    folder = folder.absolute()
    if not _is_complete(folder):
        raise InputError(f"{as_written} lacks config.json or .safetensors weights.")
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _NEEDED for path in folder.glob(pattern)):
        status = path.stat()
        digest.update(_file_digest(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns)))
    return folder, digest.hexdigest()


@cache
def _file_digest(path: Path, _status: tuple[int, ...]) -> bytes:
    """Return a file's digest. The file is read again only if its `_status` has changed."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def transformers() -> ModuleType:
    """Import and return the library transformers, with its progress bars and notices turned off."""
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


def _is_complete(folder: Path, optional: Sequence[str] = ()) -> bool:
    """Return whether the folder has all needed files, and at least one of any optional ones."""
    if not all(any(folder.glob(pattern)) for pattern in _NEEDED):
        return False
    return not optional or any(any(folder.glob(pattern)) for pattern in optional)


@cache
def _download(name: str, as_written: str, optional: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download

    patterns = [*_NEEDED, *optional]
    with suppress(Exception):  # A copy that is there already needs no network.
        folder = Path(snapshot_download(name, allow_patterns=patterns, local_files_only=True))
        if _is_complete(folder, optional):
            return folder
    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # Its errors share no base class.
        if optional:  # A model may have none of these files, so its local copy may be complete.
            with suppress(Exception):
                return Path(
                    snapshot_download(name, allow_patterns=[*_NEEDED], local_files_only=True)
                )
        raise InputError(
            f"{as_written} is not a folder, and could not be downloaded from "
            f"https://huggingface.co/{name} ({type(error).__name__}). Check the name, or give the "
            "path of a folder that holds its config.json and model.safetensors."
        ) from error
