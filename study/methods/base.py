"""A method says which trainings it needs for one seed, and which of them is its answer."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Literal

from study.config.schema import Settings
from study.core.records import Outcome
from study.core.specs import Learning, Training

Role = Literal["learned", "searched", "control", "reference"]

Procedure = Generator[Training, Outcome, Outcome]
"""Yields trainings one by one, is sent each one's outcome, and returns the one that it chose.

The driver runs the procedures of many seeds in step, and trains what they yield as one stack.
"""


@dataclass(frozen=True)
class Method:
    summary: str
    role: Role
    procedure: Callable[[Settings, int, Sequence[int]], Procedure]
    """Takes the settings, the seed, and all seeds of the study."""
    reads: tuple[str, ...] = ()
    """The keys and sections that only some methods read, and this one does."""
    rule: Learning = "fixed"
    """How the rates of its fits move."""
    in_paper: bool = False
    """Whether Gal, Hron and Kendall's tables have a row for it, under its rule."""
