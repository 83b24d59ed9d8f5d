"""Writes files so that a kill or a full disk leaves the old content or the new, never a part."""

import os
from pathlib import Path

PARTIAL = ".partial"


def write_atomically(path: Path, content: str | bytes, sync: bool = True) -> None:
    """Write a file under another name, and then rename it.

    Args:
        path: The file to write. Missing folders are made.
        content: Its bytes, or its text, which is written as UTF-8.
        sync: Whether to wait for the disk. Without that, a power cut may leave the file empty, so
            turn it off only for files that the next run writes anew.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
