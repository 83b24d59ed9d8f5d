"""The key `tune`: which settings it can search, and what its values mean."""

from collections.abc import Sequence
from typing import Any

from datamodules.core.errors import InputError
from study.config.keys import as_typed, flatten, overridden
from study.config.schema import Settings

TUNABLE = (
    *(
        "length_scale",
        "kl_weight",
        "temperature",
        "likelihood",
        "heldout.every",
        "pretrained.lr_share",
    ),
    *(
        f"train.{key}"
        for key in ("lr", "rate_lr", "batch_size", "schedule", "warmup", "clip", "beta")
    ),
    *(f"model.{key}" for key in ("hidden", "width", "frequencies", "activation", "noise", "masks")),
)
"""The keys that `tune` takes. None changes the rows, steps, validations or number of rates."""


def is_range(values: Sequence[Any]) -> bool:
    """Return whether these are two numbers, the ends of a range, and not a list of choices."""
    return len(values) == 2 and all(type(value) in (int, float) for value in values)


def checked_tune(settings: Settings) -> dict[str, list[Any]]:
    """Check the key `tune`, and return it with each value in the type that its key takes."""
    space = {}
    for key, values in settings.tune.items():
        written = f"tune.{key}={as_typed(values)}"
        if key not in TUNABLE:
            raise InputError(f"tune takes {', '.join(TUNABLE)}. For {key}, use sweep.{key}.")
        if "auto" in values or (key, settings.train.lr) == ("train.lr", "auto"):
            raise InputError(f"{written} cannot go with {key}=auto. Give numbers for both.")
        space[key] = [flatten(overridden(settings, {key: value}))[key] for value in values]
        if len(set(map(repr, space[key]))) < 2:
            raise InputError(f"{written} needs the two ends of a range, or a list of values.")
        if key == "model.hidden" and len(set(map(len, space[key]))) > 1:
            raise InputError(f"{written} must keep to one number of layers.")
    return space


def first_values(settings: Settings) -> dict[str, Any]:
    """Return what a search tries first: the study's settings, moved into the searched ranges."""
    flat = flatten(settings)

    def inside(value: Any, values: Sequence[Any]) -> Any:
        if is_range(values) and value is not None:
            return min(max(value, min(values)), max(values))
        return value if value in values else values[0]

    return {key: inside(flat[key], values) for key, values in settings.tune.items()}
