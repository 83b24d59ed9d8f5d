"""What a user's own method says about itself: whether it is a layer or a rate rule, and its role.

docs/own.md describes the two kinds. Reading a declaration runs the user's file, so only a plan does
it. The arm then stores the role, for the views.
"""

from functools import partial
from typing import NamedTuple

from datamodules.core.errors import InputError
from datamodules.core.user_code import Code
from study.methods.base import Role

_ROLES: tuple[Role, ...] = ("learned", "control", "reference")


class Declaration(NamedTuple):
    """The class attributes of a user's method, with defaults for those that it lacks."""

    role: Role
    is_rule: bool
    """Whether it sets the rates of the study's dropout, and does not bring a layer of its own."""
    is_scheduled: bool
    """Whether it is a rule whose rates depend on the step alone."""


def declaration_of(code: Code) -> Declaration:
    """Load the user's class or function, and check what it declares."""
    method = code.load()
    while isinstance(method, partial):
        method = method.func
    is_rule = callable(getattr(method, "rates", None)) and not hasattr(method, "forward")
    role = getattr(method, "role", "control" if is_rule else "reference")
    if role == "searched":
        raise InputError(
            f"{code} declares the role 'searched', but only a search gives that role. Remove the "
            f"line, and name the method {code.name}@search."
        )
    if role not in _ROLES:
        raise InputError(f"The role of {code} should be one of {', '.join(_ROLES)}, not {role!r}.")
    return Declaration(role, is_rule, is_rule and bool(getattr(method, "scheduled", False)))
