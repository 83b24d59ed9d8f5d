"""Dotted config keys such as `train.steps`, and validation whose errors name them."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from operator import attrgetter
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from datamodules.core.errors import InputError, unknown
from datamodules.core.sources import Section
from study.config.schema import Settings, Study

Flat = dict[str, Any]
"""Values by dotted key, such as `train.steps`."""

S = TypeVar("S", bound=Section)


def fields(section: type[Section], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield the dotted key and the description of each field, in all nested sections."""
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


STUDY_KEYS = tuple(key for key, _ in fields(Study))
SETTING_KEYS = tuple(key for key, _ in fields(Settings))


def flatten(config: Section) -> Flat:
    """Return a config's values by dotted key."""
    return {key: attrgetter(key)(config) for key, _ in fields(type(config))}


def validate(section: type[S], flat: Mapping[str, Any], where: str = "") -> S:
    """Build a config from dotted keys, or raise an InputError that says what is wrong.

    Args:
        section: The class of the config.
        flat: Its values by dotted key.
        where: Words that end the error's sentence, such as " (in data.houses)".
    """
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        parent, _, name = key.rpartition(".")
        (nested.setdefault(parent, {}) if parent else nested)[name] = value
    try:
        return section.model_validate(nested)
    except ValidationError as error:
        raise InputError(_explain(error, flat) + where + ".") from None


def overridden(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Return a validated copy of the settings, with these values by dotted key."""
    for key in changes.keys() - set(SETTING_KEYS):
        raise unknown("key", key, SETTING_KEYS)
    flat = flatten(settings)
    return validate(Settings, {key: changes.get(key, flat[key]) for key in SETTING_KEYS})


def as_typed(value: object) -> str:
    """Return a value as one would type it on the command line.

    Example:
        >>> as_typed([[8, 8], [16]]), as_typed(None), as_typed(1.0)
        ('[8,8],[16]', 'null', '1')
    """
    if isinstance(value, list):
        return ",".join(map(_enclosed, value)) or "[]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_enclosed(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _enclosed(value: object) -> str:
    return f"[{as_typed(value)}]" if isinstance(value, list) else as_typed(value)


def _explain(error: ValidationError, flat: Mapping[str, Any]) -> str:
    """Turn pydantic's errors into one sentence about the first key that is wrong."""

    def key_of(location: tuple[int | str, ...]) -> str:
        both = ".".join(map(str, location[:2]))
        return both if both in flat else str(location[0])

    first = error.errors()[0]
    if not first["loc"]:
        return f"The entry {first['msg'].removeprefix('Value error, ')}"
    key = key_of(first["loc"])
    if first["type"] == "missing":
        return f"The key {key} is missing"
    # A key that takes one of several forms fails once for each.
    reasons = [
        problem["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("List ")
        for problem in error.errors()
        if key_of(problem["loc"]) == key
    ]
    reason = ", or ".join(dict.fromkeys(reasons)).replace(" after validation", "")
    if key not in flat:
        return f"The section {key} {reason}"
    nearest = get_close_matches(str(flat[key]), reason.split("'")[1::2], n=1)
    hint = f"; the nearest is '{nearest[0]}'" if nearest else ""
    if isinstance(flat[key], str) and re.fullmatch(r"[\d.]+", flat[key]):
        hint = "; write the number without quotes"
    return f"{key}={as_typed(flat[key])} is not valid: it {reason}{hint}"
