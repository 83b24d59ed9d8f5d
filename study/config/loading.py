"""Merges the defaults, a study file and the command line, in that order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datamodules.core.errors import InputError, unknown
from datamodules.core.sources import LIST_KEYS, TABLE_SUFFIXES, listed
from datamodules.core.user_code import is_code, is_pretrained
from study.config.file_names import FOLDER_CONFIG, MANIFEST
from study.config.keys import SETTING_KEYS, STUDY_KEYS, Flat, validate
from study.config.parsing import parse_override, read_yaml
from study.config.schema import Study
from study.config.user_files import SOURCE_KEYS, assign_data, only_source, with_anchored_code

Source = str | Path | Mapping[str, Any]
Override = str | tuple[str, Any]
"""`KEY=VALUE`, or a key with a value that needs no parsing."""

_PACKAGE = Path(__file__).parents[1]
# A wheel holds conf/ inside the package, where it cannot clash with a user's own conf/.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_PER_DATASET_KEYS = (*SETTING_KEYS, "models", "methods", "seeds", "keep_models", "sweep")
_MAPS = ("sweep", "tune")  # Each maps a config key to the values to try.
_VARIED_KEYS = tuple(key for key in SETTING_KEYS if key not in ("tune", "shift"))


def shipped_studies() -> dict[str, Path]:
    """Return the path of each study in conf/, by its name."""
    return {path.stem: path for path in sorted(CONF.glob("*.yaml")) if path.stem != "defaults"}


def table_study() -> dict[str, Any]:
    """Return the default study of a user's table: `seeds=auto`, with linear and boosted rivals."""
    chance, *networks = read_yaml(CONF / "defaults.yaml")["methods"]
    return {"seeds": "auto", "methods": [chance, "linear", "boosting", *networks]}


def study_folder(source: Source) -> Path | None:
    """Return the folder that `source` names, or None for a file, a mapping or a shipped study."""
    if isinstance(source, Mapping) or (isinstance(source, str) and source in shipped_studies()):
        return None
    path = Path(source).expanduser()
    return path if path.is_dir() else None


@dataclass(frozen=True)
class Document:
    """A study's settings as they were written, before the defaults and the command line."""

    values: Mapping[str, Any]
    name: str = "study"
    base: Path = Path()
    """The folder that its paths are relative to."""
    is_stored: bool = False
    """Whether it is a study folder's config, which an earlier release may have written."""


def load_study(source: Source, overrides: Sequence[Override] = ()) -> Study:
    """Return the study that a name in conf/, a YAML file or a mapping describes.

    For a study folder, use `study.store.configs.load_config`, which converts earlier formats.
    """
    return resolve(read_document(source), overrides)


def read_document(source: Source) -> Document:
    """Read a study as it was written, from a name in conf/, a file, a folder or a mapping."""
    if isinstance(source, Mapping):
        return Document(source)
    path = _locate(source)
    is_stored = path.name == FOLDER_CONFIG and path.with_name(MANIFEST).exists()
    return Document(read_yaml(path), path.stem, path.parent, is_stored)


def resolve(written: Document, overrides: Sequence[Override] = ()) -> Study:
    """Merge the defaults, the document and the overrides, and check the result."""
    document, base = written.values, written.base
    flat: Flat = {"name": written.name, "data": {}}
    for key, value in read_yaml(CONF / "defaults.yaml").items():
        _set(flat, key, value, CONF)
    for key, value in document.items():
        _set(flat, str(key), value, base)

    pairs = [parse_override(item) if isinstance(item, str) else item for item in overrides]
    columns: dict[str, list[Any]] = {}
    for key, value in sorted(pairs, key=lambda pair: pair[0].startswith("per_dataset")):
        if key.rpartition(".")[2] in LIST_KEYS and value is not None:  # Repeats add up.
            value = columns[key] = columns.get(key, []) + listed(value)
        if key in SOURCE_KEYS:
            key = f"data.{only_source(flat['data'], key)}"
        _set(flat, key, value, Path())
        for entry in flat["per_dataset"].values():
            _overrule(entry, key, value)

    typed = dict(pairs)
    if flat["data"] and "datasets" not in {*document, *typed}:
        flat["datasets"] = list(flat["data"])
    # A list of methods in the same place as the model, or in a later one, is meant as it stands.
    methods_are_chosen = "methods" in typed or ("methods" in document and "models" not in typed)
    user_model = any(is_code(name) or is_pretrained(name) for name in map(str, flat["models"]))
    if user_model and not methods_are_chosen and "as-is" not in flat["methods"]:
        flat["methods"] = ["as-is", *flat["methods"]]
    return validate(Study, flat)


def _locate(source: str | Path) -> Path:
    shipped = shipped_studies()
    if folder := study_folder(source):
        path = folder / FOLDER_CONFIG
        if not path.is_file():
            raise InputError(f"{folder} is not a study folder: it has no {FOLDER_CONFIG}.")
    else:
        path = shipped.get(str(source), Path(source).expanduser())
    if path.suffix.lower() in TABLE_SUFFIXES:
        raise InputError(f"{path} is a table, not a study. Use --table {path} --target COLUMN.")
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no study file or folder at {path}.")
    raise unknown("study", source, shipped)


def _set(flat: Flat, key: str, value: Any, base: Path) -> None:
    """Set one key of a study. Paths in the value are relative to `base`."""
    head, _, rest = key.partition(".")
    if head == "data":
        assign_data(flat["data"], rest, value, base)
        return
    if key in SOURCE_KEYS:
        raise InputError(f"'{key}' belongs under a name in `data`: data: {{NAME: {{{key}: ...}}}}.")
    _assign(flat, key, value, STUDY_KEYS)
    for entry in (flat, *flat.get("per_dataset", {}).values()):
        for names in {"models", "methods"} & entry.keys():
            entry[names] = with_anchored_code(entry[names], base)


def _assign(flat: Flat, key: str, value: Any, allowed: Sequence[str]) -> None:
    """Set one key, which may be dotted and may hold a map of further keys."""
    head, _, rest = key.partition(".")
    if head in (*_MAPS, "per_dataset") and head in allowed:
        if not rest:
            if not isinstance(value, Mapping | None):
                raise InputError(f"{head} should be a map, or null for none, not {value!r}.")
            flat[head] = {}
        entries = flat.setdefault(head, {})
        assign_entry = _assign_values if head in _MAPS else _assign_dataset
        given = {rest: value} if rest else value or {}
        for inner, item in given.items():
            assign_entry(entries, str(inner), item)
    else:
        flat.update(_leaves(key, value, allowed))


def _assign_values(entries: Flat, key: str, value: Any) -> None:
    """Set the values to try for a key of `sweep` or `tune`. None removes the key."""
    for leaf, values in _leaves(key, value, _VARIED_KEYS):
        entries[leaf] = values
        if values is None:
            del entries[leaf]


def _assign_dataset(per_dataset: dict[str, Flat], key: str, value: Any) -> None:
    dataset, _, rest = key.partition(".")
    if not (rest or isinstance(value, Mapping)):
        raise InputError(f"per_dataset.{dataset} should be a map of settings, not {value!r}.")
    given = {rest: value} if rest else value
    for inner, item in given.items():
        _assign(per_dataset.setdefault(dataset, {}), str(inner), item, _PER_DATASET_KEYS)


def _overrule(entry: Flat, key: str, value: Any) -> None:
    """Make a key from the command line win over one dataset's own settings."""
    head = key.partition(".")[0]
    if key in _MAPS:
        entry.pop(key, None)
    elif head in _MAPS and head in entry:
        _assign(entry, key, value, _PER_DATASET_KEYS)
    elif head not in (*_MAPS, "per_dataset", "data"):
        for leaf, _ in _leaves(key, value, STUDY_KEYS):
            entry.pop(leaf, None)


def _leaves(key: str, value: Any, allowed: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Yield the dotted keys and values in a value that may be a nested map."""
    if key in allowed:
        yield key, list(value) if isinstance(value, tuple | range) else value
    elif isinstance(value, Mapping) and value:
        for inner, item in value.items():
            yield from _leaves(f"{key}.{inner}", item, allowed)
    elif members := [name for name in allowed if name.startswith(f"{key}.")]:
        raise InputError(f"'{key}' is a section. Set one of its keys: {', '.join(members)}.")
    else:
        raise unknown("key", key, [name for name in allowed if name.endswith(f".{key}")] or allowed)
