"""Writes a live function or class as a Python file that stands alone.

The file holds all that the object reaches: the user's other functions and classes, and the present
values of its global and closure variables. Installed packages are imported. So the text changes
whenever the behaviour may, and it can be read before it is run, which a pickle cannot.
"""

import builtins
import copyreg
import inspect
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from textwrap import indent
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch

from study.from_python.definitions import (
    CannotStoreError,
    ClassDefinition,
    FunctionDefinition,
    Variable,
)
from study.from_python.libraries import import_path, is_installed

_HEADER = '''\
"""A copy of a Python object that run_study was given."""

from __future__ import annotations'''
_MAX_ARRAY_ELEMENTS = 200_000  # The script goes into every job and every saved model.
_DATA_TYPES = (np.ndarray, torch.Tensor, pd.DataFrame, pd.Series)
_SHAPE_ATTRIBUTES = {"shape", "ndim", "columns"}


class Script:
    """The source of a standalone module that holds a copy of a Python object.

    Args:
        name: The name that the copy has in the module.
        value: The object, usually a function or a class.

    Raises:
        CannotStoreError: If the object reaches something that cannot be written as source.
    """

    def __init__(self, name: str, value: Any) -> None:
        self._imports: list[str] = []
        self._statements: list[str] = []
        self._variables: dict[str, Any] = dict(vars(builtins))
        """The value that each of the module's names has, or is going to have."""
        self._written: dict[int, tuple[Any, str]] = {}
        """By id, each object that has a name already. Holding the object keeps its id unique."""
        self._unassigned: list[str] = []
        """The global variables whose assignments have yet to be written."""
        self._under_way: list[Any] = []
        """The objects that are being written, from the outside in. One that recurs is a cycle."""
        self._trail: list[str] = []
        """The variables that led to the present object, for an error message."""
        self._array_elements = 0

        self._variables[name] = value
        self._unassigned.append(name)
        try:
            self._assign_variables()
        except CannotStoreError as error:
            trail = f", through {' and then '.join(self._trail[1:])}" if self._trail[1:] else ""
            raise CannotStoreError(f"{error}{trail}", error.remedy) from None

    @property
    def text(self) -> str:
        """The module's source."""
        parts = [_HEADER, "\n".join(self._imports), *self._statements]
        return "\n\n".join(filter(None, parts)) + "\n"

    def _assign_variables(self) -> None:
        """Write the pending global variables. Only calls read them, so they can come last."""
        while self._unassigned:
            self._assign(self._unassigned.pop(0))

    def _assign(self, name: str) -> None:
        expression = self._expression_of_variable(name, self._variables[name])
        if expression != name:
            self._statements.append(f"{name} = {expression}")

    def _expression_of_variable(self, name: str, value: Any) -> str:
        self._trail.append(f"`{name}`")
        expression = self._expression(value)
        self._trail.pop()  # After an error, the trail shows the way to its cause.
        return expression

    def _expression(self, value: Any) -> str:
        """Return an expression for the value, after writing any statements that it needs."""
        if type(value) is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or value is ... or type(value) in (bool, int, float, str, bytes, range):
            return repr(value)
        if id(value) in self._written:
            return self._written[id(value)][1]
        with self._working_on(value):
            expression = self._new_expression(value)
        if not self._under_way and id(value) in self._written:
            self._assign_variables()
        return expression

    @contextmanager
    def _working_on(self, value: Any) -> Iterator[None]:
        if any(value is other for other in self._under_way):
            raise CannotStoreError(f"a {type(value).__name__} that refers to itself")
        self._under_way.append(value)
        yield
        self._under_way.pop()

    def _new_expression(self, value: Any) -> str:
        if type(value) in (list, tuple, set, frozenset, dict):
            return self._container(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if value is os.environ:  # A copy would store the user's logins.
            return f"{self._expression(os)}.environ"
        if callable(value) and (path := import_path(value, getattr(value, "__name__", None))):
            return self._imported(value, *path)
        if isinstance(value, type):
            return self._defined(value, ClassDefinition(value))
        if type(value) is partial:
            return self._partial(value)
        if isinstance(value, FunctionType) or _is_wrapper(value):
            return self._defined(value, FunctionDefinition(value))
        if isinstance(value, (*_DATA_TYPES, np.generic)):
            return self._array(value)
        return self._instance(value)

    def _container(self, value: Any) -> str:
        if isinstance(value, dict):
            pairs = (f"{self._expression(k)}: {self._expression(v)}" for k, v in value.items())
            return "{" + ", ".join(pairs) + "}"
        if isinstance(value, set | frozenset):  # Their own order differs between processes.
            return f"{type(value).__name__}({self._container(sorted(value, key=repr))})"
        items = ", ".join(map(self._expression, value))
        if isinstance(value, list):
            return f"[{items}]"
        return f"({items},)" if len(value) == 1 else f"({items})"

    def _module(self, module: ModuleType) -> str:
        if not is_installed(module):
            raise CannotStoreError(f"your module {module.__name__} as a whole")
        name = self._reserved_name(module) or self._new_name(module.__name__.split(".")[-1], module)
        alias = "" if name == module.__name__ else f" as {name}"
        self._imports.append(f"import {module.__name__}{alias}")
        return self._remember(module, name)

    def _imported(self, value: Any, module: str, member: str) -> str:
        if module == "builtins" and self._variables[member] is value:
            return member
        name = self._reserved_name(value) or self._new_name(member, value)
        alias = "" if name == member else f" as {name}"
        self._imports.append(f"from {module} import {member}{alias}")
        return self._remember(value, name)

    def _partial(self, value: "partial[Any]") -> str:
        arguments = [self._expression(each) for each in (value.func, *value.args)]
        if value.keywords:
            arguments.append(f"**{self._container(value.keywords)}")
        return f"{self._expression(partial)}({', '.join(arguments)})"

    def _array(self, value: Any) -> str:
        if isinstance(value, pd.DataFrame | pd.Series):
            raise CannotStoreError(f"the content of a {type(value).__name__}")
        self._array_elements += math.prod(value.shape)
        if self._array_elements > _MAX_ARRAY_ELEMENTS:
            raise CannotStoreError(f"arrays of over {_MAX_ARRAY_ELEMENTS:,} numbers")
        is_tensor = isinstance(value, torch.Tensor)
        make = self._expression(torch.tensor if is_tensor else np.array)
        dtype = self._expression(value.dtype if is_tensor else str(value.dtype))
        numbers = self._expression(value.flatten().tolist())
        expression = f"{make}({numbers}, dtype={dtype}).reshape({tuple(value.shape)})"
        if isinstance(value, np.generic):
            return f"{expression}[()]"
        if isinstance(value, torch.nn.Parameter):
            parameter = self._expression(torch.nn.Parameter)
            expression = f"{parameter}({expression}, requires_grad={value.requires_grad})"
        return self._named(value, "array", expression)

    def _instance(self, value: Any) -> str:
        """Rebuild an object in the steps that `copy.deepcopy` would take."""
        reduce = copyreg.dispatch_table.get(type(value), lambda each: each.__reduce_ex__(4))
        try:
            recipe: Any = reduce(value)
        except Exception:
            raise CannotStoreError(f"a {type(value).__name__}") from None
        if isinstance(recipe, str):  # It is a constant of its module, as `torch.float32` is.
            if not (path := import_path(value, recipe)):
                raise CannotStoreError(f"a {type(value).__name__}")
            return self._imported(value, *path)
        make, arguments = recipe[:2]
        state, items, pairs = (*recipe[2:], None, None, None)[:3]
        call = f"{self._expression(make)}({', '.join(map(self._expression, arguments))})"
        name = self._named(value, type(value).__name__.lower(), call)
        if state is not None and hasattr(value, "__setstate__"):
            self._statements.append(f"{name}.__setstate__({self._expression(state)})")
        elif state is not None:
            members, slots = state if isinstance(state, tuple) else (state, {})
            for key, member in {**(members or {}), **slots}.items():
                expression = self._expression_of_variable(key, member)
                self._statements.append(f"object.__setattr__({name}, {key!r}, {expression})")
        for item in items or ():
            self._statements.append(f"{name}.append({self._expression(item)})")
        for key, item in pairs or ():
            self._statements.append(f"{name}[{self._expression(key)}] = {self._expression(item)}")
        return name

    def _defined(self, value: Any, definition: FunctionDefinition | ClassDefinition) -> str:
        """Write a definition, and return its name.

        If it reads variables that cannot be global, it is wrapped in a function that takes them.
        """
        is_lambda = not definition.name.isidentifier()
        if is_lambda:
            name = self._reserved_name(value) or self._new_name("function", value)
        else:
            name = self._new_name(definition.name, value)
        own_name = name if is_lambda else definition.name
        scope, needs_scope = {}, name != own_name
        for key, variable in definition.variables.items():
            if key == own_name and variable.value is value:
                needs_scope |= variable.is_in_closure
            elif not self._share(key, variable, needed := self._needed_part(variable)):
                scope[key] = self._expression_of_variable(key, needed)

        def express(inner: Any) -> str:
            expression = self._expression(inner)
            hidden = {*scope, *definition.member_names, own_name}
            if hidden.isdisjoint(re.findall(r"\w+", expression)):
                return expression
            return self._named(inner, "outer_value", expression)

        statement = definition.statement(own_name, express)
        if scope or needs_scope:
            maker = self._new_name(f"define_{own_name}", object())
            body = indent(f"{statement}\n\nreturn {own_name}", "    ")
            call = f"{maker}({', '.join(scope.values())})"
            statement = f"def {maker}({', '.join(scope)}):\n{body}\n\n{name} = {call}"
        self._statements.append(statement)
        self._remember(value, name)
        if isinstance(definition, FunctionDefinition):
            for key, member in vars(definition.function).items():
                if not key.startswith("__"):
                    self._statements.append(f"{name}.{key} = {self._expression(member)}")
        return name

    def _share(self, name: str, variable: Variable, value: Any) -> bool:
        """Make this a global variable of the module if it can be one, and say whether it is."""
        if variable.is_in_closure or self._variables.get(name, value) is not value:
            return False
        if name not in self._variables:
            self._variables[name] = value
            self._unassigned.append(name)
        if variable.is_in_decorator and name in self._unassigned:
            self._unassigned.remove(name)
            self._assign(name)
        return True

    def _needed_part(self, variable: Variable) -> Any:
        """Return as little of a variable's value as its uses need.

        For a user's module that is the members that are read. For an array or a table of which only
        the shape or the columns are read, it is those.
        """
        value, uses = variable.value, sorted(variable.uses)
        members = sorted({use[0] for use in uses if use})
        is_used_whole = () in uses or not uses
        if isinstance(value, ModuleType) and is_installed(value):
            for use in uses:
                self._import_submodules(value, use)
            return value
        needs_only_shape = isinstance(value, _DATA_TYPES) and _SHAPE_ATTRIBUTES.issuperset(members)
        if is_used_whole or not (needs_only_shape or isinstance(value, ModuleType)):
            return value
        parts = {}
        for member in (member for member in members if hasattr(value, member)):
            further = {use[1:] for use in uses if use[0] == member}
            parts[member] = self._needed_part(Variable(getattr(value, member), False, further))
        return SimpleNamespace(**parts)

    def _import_submodules(self, module: ModuleType, attributes: tuple[str, ...]) -> None:
        """Import each submodule in a chain of attributes, as `scipy.stats` needs."""
        for attribute in attributes:
            module = getattr(module, attribute, None)  # type: ignore[assignment]
            if not (isinstance(module, ModuleType) and module.__name__ in sys.modules):
                return
            self._expression(module)

    def _named(self, value: Any, preferred: str, expression: str) -> str:
        """Assign an expression for the value to a new variable, and return that variable's name."""
        name = self._new_name(preferred, value)
        if name in self._unassigned:
            self._unassigned.remove(name)
        self._statements.append(f"{name} = {expression}")
        return self._remember(value, name)

    def _remember(self, value: Any, name: str) -> str:
        self._written.setdefault(id(value), (value, name))
        return name

    def _reserved_name(self, value: Any) -> str | None:
        """Return the name that the module already has for this value, if any."""
        names = (name for name, other in self._variables.items() if other is value)
        return next((name for name in names if not hasattr(builtins, name)), None)

    def _new_name(self, preferred: str, value: Any) -> str:
        names = (preferred if number == 1 else f"{preferred}_{number}" for number in count(1))
        name = next(name for name in names if self._variables.get(name, value) is value)
        self._variables[name] = value
        return name


def _is_wrapper(value: Any) -> bool:
    """Return whether this is what a decorator such as `functools.cache` has made of a function."""
    return "__wrapped__" in getattr(value, "__dict__", {}) and not inspect.ismethod(value)
