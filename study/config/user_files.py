"""The parts of a study that name a user's own files: `data`, and own models and methods."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from datamodules.core.errors import InputError, unknown
from datamodules.core.sources import PATH_KEYS, SOURCES, Source, listed
from datamodules.core.user_code import PRETRAINED, is_code, is_pretrained
from study.config.keys import Flat, validate

SOURCE_KEYS = tuple(key for kind in SOURCES.values() for key in kind.model_fields)
FROM_PYTHON = "from-python"
"""Where a study folder keeps the data and code that `run_study` was given as objects."""
_PACKED = re.compile(r"\.(gz|bz2|xz|zip)$")


def assign_data(data: dict[str, Flat], key: str, value: Any, base: Path) -> None:
    """Set a part of `data`. `key` is empty, a dataset's name, or a name and one of its keys."""
    name, _, field = key.partition(".")
    if field:
        if field not in SOURCE_KEYS:
            raise unknown(f"key of data.{name}", field, SOURCE_KEYS)
        is_path = field in PATH_KEYS and isinstance(value, str)
        data.setdefault(name, {})[field] = anchored(value, base) if is_path else value
    elif isinstance(value, Mapping | None):
        for inner, item in (value or {}).items():
            if not name and ("." in str(inner) or "/" in str(inner)):
                raise InputError(f"The name '{inner}' under `data` should have no dot or slash.")
            assign_data(data, f"{name}.{inner}" if name else str(inner), item, base)
    else:
        example = "{table: houses.csv, target: price}"
        raise InputError(f"data.{name or 'NAME'} should be a map, such as {example}.")


def only_source(data: Mapping[str, Flat], key: str) -> str:
    """Return `NAME.key`, where NAME is the only entry of `data`, so that users may omit it."""
    if len(data) != 1:
        raise InputError(f"'{key}' describes data of your own. Write data.NAME.{key}.")
    return f"{next(iter(data))}.{key}"


def source(name: str, entry: Flat) -> Source:
    """Validate one entry of `data`, and return it as a table, a folder or a datamodule."""
    kinds = [kind for key, kind in SOURCES.items() if key in entry]
    if len(kinds) != 1:
        raise InputError(f"data.{name} needs exactly one of: {', '.join(SOURCES)}.")
    if extra := [key for key in entry if key not in kinds[0].model_fields]:
        raise unknown(f"key of data.{name}", extra[0], kinds[0].model_fields)
    return validate(kinds[0], entry, f" (in data.{name})")


def with_anchored_code(names: Any, base: Path) -> Any:
    """Return names of models or methods, with any paths in them made absolute."""

    def anchor(name: Any) -> Any:
        if isinstance(name, str) and is_pretrained(name):
            folder = anchored(source := name.removeprefix(PRETRAINED), base)
            return PRETRAINED + folder if source and Path(folder).is_dir() else name
        return anchored(name, base) if isinstance(name, str) and is_code(name) else name

    return [anchor(name) for name in listed(names)]


def anchored(path: str, base: Path) -> str:
    """Return the absolute path, so that a stored config means the same from anywhere."""
    return os.path.normpath(base.absolute() / Path(path).expanduser())


def relative_to_study(config: Any, folder: Path) -> Any:
    """Return the config with relative paths into `FROM_PYTHON`, so that the study can move."""
    if isinstance(config, dict):
        return {key: relative_to_study(value, folder) for key, value in config.items()}
    if isinstance(config, list):
        return [relative_to_study(value, folder) for value in config]
    own = anchored(FROM_PYTHON, folder)
    if isinstance(config, str) and config.startswith(own + os.sep):
        return FROM_PYTHON + config.removeprefix(own)
    return config


def data_options(
    table: Path | None,
    target: str | None,
    text: list[str] | None,
    images: Path | None,
    masks: Path | None,
    named: bool,
) -> list[tuple[str, Any]]:
    """Return the settings that `--table`, `--images` and their options stand for.

    With `named`, the settings also name the study after the file or folder.
    """
    if bool(table) != (target is not None) or (masks and not images) or (table and images):
        raise InputError("Give --table FILE with --target COLUMN, or --images DIR (and --masks).")
    if text and not table:
        raise InputError("--text names a column of --table FILE.")
    if not (path := table or images):
        return []
    name = Path(_PACKED.sub("", anchored(str(path), Path()))).stem.replace(".", "-") or "data"
    given = {"table": table, "target": target, "folder": images, "masks": masks}
    entry: Flat = {key: str(value) for key, value in given.items() if value is not None}
    if text:
        entry["text"] = text[0] if len(text) == 1 else text
    settings: list[tuple[str, Any]] = [("data", {name: entry}), ("datasets", [name])]
    if named:
        settings.append(("name", name))
    return settings
