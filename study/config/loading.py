"""Merges the defaults, a study file and the command line, in that order."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from datamodules.errors import InputError, unknown
from study.config.keys import SETTING_KEYS, STUDY_KEYS, Flat, validate
from study.config.schema import Study

Source = str | Path | Mapping[str, Any]

FOLDER_CONFIG = "config.yaml"
_PACKAGE = Path(__file__).parents[1]
# A wheel holds conf/ inside the package, where it cannot clash with a user's own conf/.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_PER_DATASET_KEYS = (*SETTING_KEYS, "models", "methods", "seeds", "sweep")


def shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(CONF.glob("*.yaml")) if path.stem != "defaults"}


def study_folder(source: Source) -> Path | None:
    """The folder that `source` names, if it names one and not a shipped study."""
    if isinstance(source, Mapping) or (isinstance(source, str) and source in shipped_studies()):
        return None
    path = Path(source).expanduser()
    return path if path.is_dir() else None


def load_study(source: Source, overrides: Sequence[str] = ()) -> Study:
    """The study that a name in conf/, a YAML file, a study folder or a mapping describes."""
    name, document = ("study", source) if isinstance(source, Mapping) else _open(source)
    flat: Flat = {"name": name}
    for layer in (_read(CONF / "defaults.yaml"), document):
        for key, value in layer.items():
            _assign(flat, str(key), value, STUDY_KEYS)

    pairs = [parse_override(override) for override in overrides]
    for key, value in sorted(pairs, key=lambda pair: pair[0].startswith("per_dataset")):
        _assign(flat, key, value, STUDY_KEYS)
        for own in flat["per_dataset"].values():
            _overrule(own, key, value)
    return validate(Study, flat)


def parse_override(override: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not (key and equals and text):
        raise InputError(f"'{override}' is not a setting. Write KEY=VALUE, such as seeds=10.")
    if key == "name":
        return key, text
    if "," in text and not text.startswith("{"):
        enclosed = text.startswith("[") and ("[[" in text or "]]" in text or text.count("[") == 1)
        text = text if enclosed else f"[{text}]"
    return key, _parse(f"value: {text}", f"'{override}'")["value"]


def _open(source: str | Path) -> tuple[str, dict[str, Any]]:
    shipped = shipped_studies()
    if folder := study_folder(source):
        path = folder / FOLDER_CONFIG
        if not path.is_file():
            raise InputError(f"{folder} is not a study folder: it has no {FOLDER_CONFIG}.")
    else:
        path = shipped.get(str(source), Path(source).expanduser())
    if path.is_file():
        return path.stem, _read(path)
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no study file or folder at {path}.")
    raise unknown("study", source, shipped)


def _read(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    # Windows editors save UTF-16 with a mark, or Windows-1252 without one.
    try:
        text = content.decode(
            "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        )
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    if not text.strip():
        raise InputError(f"{path} is empty.")
    return _parse(text.replace("\N{NO-BREAK SPACE}", " "), str(path))  # As pasted from a page.


def _parse(text: str, origin: str) -> dict[str, Any]:
    """OmegaConf, unlike PyYAML, reads 1e-3 as a number and refuses a repeated key."""
    try:
        if not isinstance(yaml.compose(text), yaml.MappingNode | None):
            raise InputError(f"{origin} should hold lines of the form `key: value`.")
        document: Any = OmegaConf.to_container(OmegaConf.create(text), resolve=False)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"Cannot read {origin}{line}: {error.problem}.") from None
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"Cannot read {origin}: {str(error).splitlines()[0]}.") from None
    return dict(document)


def _assign(flat: Flat, key: str, value: Any, allowed: Sequence[str]) -> None:
    """Set one key, which may be dotted and may hold a map of further keys."""
    head, _, rest = key.partition(".")
    if head in ("sweep", "per_dataset") and head in allowed:
        if not rest:
            if not isinstance(value, Mapping | None):
                raise InputError(f"{head} should be a map, or null for none, not {value!r}.")
            flat[head] = {}
        entries = flat.setdefault(head, {})
        for inner, own in {rest: value}.items() if rest else (value or {}).items():
            (_assign_sweep if head == "sweep" else _assign_dataset)(entries, str(inner), own)
    else:
        flat.update(_leaves(key, value, allowed))


def _assign_sweep(sweep: Flat, key: str, value: Any) -> None:
    for leaf, values in _leaves(key, value, SETTING_KEYS):
        sweep[leaf] = values
        if values is None:
            del sweep[leaf]


def _assign_dataset(per_dataset: dict[str, Flat], key: str, value: Any) -> None:
    dataset, _, rest = key.partition(".")
    if not (rest or isinstance(value, Mapping)):
        raise InputError(f"per_dataset.{dataset} should be a map of settings, not {value!r}.")
    for inner, own in {rest: value}.items() if rest else value.items():
        _assign(per_dataset.setdefault(dataset, {}), str(inner), own, _PER_DATASET_KEYS)


def _overrule(own: Flat, key: str, value: Any) -> None:
    """Make a key from the command line win over one dataset's own settings."""
    if key.startswith("sweep.") and "sweep" in own:
        _assign(own, key, value, _PER_DATASET_KEYS)
    elif key == "sweep":
        own.pop(key, None)
    elif not key.startswith(("sweep.", "per_dataset")):
        for leaf, _ in _leaves(key, value, STUDY_KEYS):
            own.pop(leaf, None)


def _leaves(key: str, value: Any, allowed: Sequence[str]) -> Iterator[tuple[str, Any]]:
    if key in allowed:
        yield key, list(value) if isinstance(value, tuple | range) else value
    elif isinstance(value, Mapping) and value:
        for inner, own in value.items():
            yield from _leaves(f"{key}.{inner}", own, allowed)
    elif members := [own for own in allowed if own.startswith(f"{key}.")]:
        raise InputError(f"'{key}' is a section. Set one of its keys: {', '.join(members)}.")
    else:
        raise unknown("key", key, [own for own in allowed if own.endswith(f".{key}")] or allowed)
