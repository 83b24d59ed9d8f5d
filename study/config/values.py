"""The types of config values, with their ranges and the short forms that a user may write."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from datamodules.core.descriptions import Shift
from datamodules.core.sources import Name, listed


def _whole(value: object) -> object:
    """Let 1e4 stand for 10000."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _counted(value: object) -> object:
    """Turn a count of seeds into the list of them."""
    if isinstance(value, list):
        return value
    if type(value) is not int or not 1 <= value <= 10_000:
        raise ValueError("should be a count from 1 to 10,000, or a list of seeds")
    return list(range(value))


def _lowered(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _none_or_listed(value: object) -> object:
    return [] if value is None else listed(value)


def _distinct(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("should name each entry once")
    return values


Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
Side = Annotated[int, Field(ge=16)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Factor = Annotated[float, Field(ge=1)]
Rate = Annotated[float, Field(gt=0, lt=1)]
Share = Annotated[float, Field(ge=0, lt=1)]
Names = Annotated[
    list[Name], Field(min_length=1), BeforeValidator(listed), AfterValidator(_distinct)
]
Seeds = Annotated[
    list[Annotated[int, Field(ge=0, lt=100_000)]],
    Field(min_length=1),
    BeforeValidator(_counted),
    AfterValidator(_distinct),
]
RateList = Annotated[
    list[Share], Field(min_length=1), BeforeValidator(listed), AfterValidator(_distinct)
]
Shifts = Annotated[list[Shift], BeforeValidator(_none_or_listed), AfterValidator(_distinct)]
Lowercase = Annotated[str, BeforeValidator(_lowered)]
