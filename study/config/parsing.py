"""Reads YAML from files and from the command line, as plain values."""

import math
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from datamodules.core.errors import InputError
from datamodules.core.limits import check_limit
from datamodules.core.sources import LIST_KEYS
from datamodules.core.text_files import decode

# A name or a path is taken as typed, commas and all.
_VERBATIM = (
    *("name", "table", "folder", "masks", "sheet"),
    *("target", "text", "group", "time", "split_column"),
)


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the map in a YAML file, or raise an InputError that says why it cannot be read."""
    try:
        check_limit("bytes of YAML", path.stat().st_size, path)
        text, _ = decode(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if not text.strip():
        raise InputError(f"{path} is empty.")
    return _parse(text.replace("\N{NO-BREAK SPACE}", " "), str(path))  # As pasted from a page.


def parse_override(override: str) -> tuple[str, Any]:
    """Return the key and the value of a command line's `KEY=VALUE`.

    Example:
        >>> parse_override("model.hidden=32,32")
        ('model.hidden', [32, 32])
    """
    key, equals, text = (part.strip() for part in override.partition("="))
    if not (key and equals and text):
        raise InputError(f"'{override}' is not a setting. Write KEY=VALUE, such as seeds=10.")
    field = key.split(".", 2)[-1] if key.startswith("data.") else key
    if field == "text" and text.startswith("[") and text.endswith("]") and "," in text:
        return key, [name.strip().strip("\"'") for name in text[1:-1].split(",")]
    if (field in _VERBATIM and text != "null") or (field == "void" and text.startswith("#")):
        return key, text
    if field in LIST_KEYS and text != "null" and text[0] not in "[\"'":  # YAML would read 010 as 8.
        return key, [name for part in text.split(",") if (name := part.strip())]
    if "," in text and not text.startswith("{"):
        enclosed = text.startswith("[") and ("[[" in text or "]]" in text or text.count("[") == 1)
        text = text if enclosed else f"[{text}]"
    return key, _parse(f"value: {text}", f"'{override[:80]}'")["value"]


def _parse(text: str, origin: str) -> dict[str, Any]:
    """Parse a YAML map with OmegaConf, which reads 1e-3 as a number and refuses repeated keys."""
    try:
        _check_size(text, origin)
        if not isinstance(yaml.compose(text), yaml.MappingNode | None):
            raise InputError(f"{origin} should hold lines of the form `key: value`.")
        document: Any = OmegaConf.to_container(OmegaConf.create(text), resolve=False)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"Cannot read {origin}{line}: {error.problem}.") from None
    except (yaml.YAMLError, OmegaConfBaseException, TypeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"Cannot read {origin}: {str(error).splitlines()[0]}.") from None
    return dict(document)


def _check_size(text: str, origin: str) -> None:
    """Refuse YAML that is too deep or too large, before anything recurses or expands an alias."""
    count = 0.0
    opened: list[tuple[str | None, float]] = []
    sizes: dict[str | None, float] = {}
    for event in yaml.parse(text):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = math.inf  # Until it ends, an alias of it would hold itself.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        check_limit("levels of nesting", len(opened), origin)
        check_limit("YAML values", int(min(count, 1e18)), origin)
