"""Reads a stored JSON file of any format that a release has written."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from datamodules.core.errors import InputError
from study.core.records import FORMAT, FrozenModel

Stored = TypeVar("Stored", bound=FrozenModel)


def read_stored(
    path: Path, kind: type[Stored], upgrade: Callable[[dict[str, Any]], dict[str, Any]]
) -> Stored | None:
    """Return a file's content in the present format, or None if the file is damaged.

    Args:
        path: A JSON file with a field `format`.
        kind: The class of its content.
        upgrade: Converts the content of an earlier format.

    Raises:
        InputError: If a later release wrote it.
    """
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format"]) <= FORMAT:
            return kind.model_validate(upgrade(content) if version < FORMAT else content)
    except (ValueError, LookupError, TypeError, ZeroDivisionError):
        return None
    raise InputError(
        f"{path} has format {version}, and this release reads formats up to {FORMAT}. "
        "Upgrade the package to open it."
    )
