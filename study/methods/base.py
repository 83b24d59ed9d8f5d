"""A method says which trainings it needs for one seed, and which of them is its answer."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from study.config.schema import Settings
from study.outcomes import Outcome
from study.recipes import Training

Procedure = Generator[Training, Outcome, Outcome]
"""Yields trainings one by one, is sent each one's outcome, and returns the one that it chose.

The driver runs the procedures of many seeds in step, and trains what they yield as one stack.
"""


@dataclass(frozen=True)
class Method:
    summary: str
    procedure: Callable[[Settings, int, Sequence[int]], Procedure]
    """Takes the settings, the seed, and all seeds of the study."""
    reads: tuple[str, ...] = ()
    """The keys and sections that only some methods read, and this one does."""
