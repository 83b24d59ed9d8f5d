"""The errors that a command reports as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_CHOICES_LISTED = 25


class InputError(ValueError):
    """An error in the user's input. Its message names the cause and what to do about it."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """Return an error that says that `name` is not among the choices, and suggests the nearest."""
    names = list(choices)
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0.0)
    message = f"Unknown {kind} '{name}'. The nearest is '{nearest[0]}'."
    if 1 < len(names) <= _MOST_CHOICES_LISTED:
        message += f" The choices are: {', '.join(names)}."
    return InputError(message)


class Halted(RuntimeError):
    """An error of the machine, such as a full disk, that stopped a study. Finished work is safe."""
