"""Keeps a study folder as it is now, before a run replaces results that cannot be had again."""

import os
import shutil
from pathlib import Path

from study.config.file_names import FOLDER_CONFIG, MANIFEST
from study.core.atomic import PARTIAL
from study.core.requests import CHECKPOINTS, MODELS, ROWS


def take_snapshot(folder: Path, snapshot: Path) -> None:
    """Make `snapshot` a study folder with the plan, records, predictions and weights of `folder`.

    The views are left out, since they can be rebuilt. A snapshot that exists is whole, and stays.
    """
    if snapshot.exists():
        return
    partial = snapshot.with_name(snapshot.name + PARTIAL)
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    for name in (MANIFEST, FOLDER_CONFIG, "records", ROWS, MODELS, CHECKPOINTS):
        if (folder / name).is_dir():
            shutil.copytree(folder / name, partial / name, copy_function=link_or_copy)
        elif (folder / name).is_file():
            shutil.copy2(folder / name, partial / name)
    partial.rename(snapshot)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Copy a stored file, as a hard link if possible. That is safe, as none changes in place."""
    try:
        os.link(source, target)
    except OSError:  # Not every file system has hard links.
        shutil.copy2(source, target)
