"""The errors that get one message instead of a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the cause and what to do about it."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """An error for a name that is not among the choices, which points at the nearest one."""
    names = list(choices)
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0.0)
    message = f"Unknown {kind} '{name}'. The nearest is '{nearest[0]}'."
    if 1 < len(names) <= 25:
        message += f" The choices are: {', '.join(names)}."
    return InputError(message)


class Halted(RuntimeError):
    """The machine, not the input, stopped a study. Its finished work is safe."""
