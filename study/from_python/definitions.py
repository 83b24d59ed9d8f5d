"""Writes the `def` or `class` statement that makes a copy of a live function or class.

Only the bodies of functions come from their source. Defaults, bases and class attributes are taken
as they are now, since a notebook's variables may have changed after the definition ran.
"""

import ast
import dataclasses
import inspect
import re
from abc import ABCMeta
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import EnumType
from functools import cached_property
from textwrap import indent
from types import FunctionType, MemberDescriptorType
from typing import Any, Generic, NamedTuple

from study.from_python.syntax import Attributes, class_name_of, source_of, variables_read

Express = Callable[[Any], str]
"""A function that returns the source of an expression for a value."""

_DESCRIPTORS = re.compile(r"(.*\.)?(staticmethod|classmethod|(cached_)?property|setter|deleter)")
_LOAD_IT_LATER = (
    "Let it create or load that when it is called, give it only the plain values that it needs, "
    "or put it in a file and name it as FILE.py:NAME."
)
_GIVE_IT_SOURCE = (
    "If you have edited its file, import that again. Otherwise define it in a file or in a plain "
    "cell of a notebook. No text is kept of code from Python's prompt, a pipe, exec or %%time."
)


class CannotStoreError(Exception):
    """A value cannot be written as Python source.

    Args:
        what: Describes the value, as a noun phrase.
        remedy: Tells the user what to do instead.
    """

    def __init__(self, what: str, remedy: str = _LOAD_IT_LATER) -> None:
        super().__init__(what)
        self.remedy = remedy


@dataclasses.dataclass
class Variable:
    """A global or closure variable that a definition reads.

    Attributes:
        value: Its present value.
        is_in_closure: Whether it belongs to an enclosing function, and not to the module.
        uses: The chains of attributes that are read from it. The empty chain is the value itself.
        is_in_decorator: Whether a decorator reads it, so that it must exist before the definition.
    """

    value: Any
    is_in_closure: bool
    uses: set[Attributes] = dataclasses.field(default_factory=set)
    is_in_decorator: bool = False


class FunctionDefinition:
    """The definition of a function or a method, with any decorator that has wrapped it."""

    def __init__(self, function: Any) -> None:
        inner = inspect.unwrap(function)
        is_wrapped = inner is not function and isinstance(inner, FunctionType)
        node = source_of(inner) if is_wrapped else None
        if node and node.decorator_list:
            self.function: FunctionType = inner
            node.decorator_list = [
                each
                for each in node.decorator_list
                if not _DESCRIPTORS.fullmatch(ast.unparse(each))
            ]
        elif not isinstance(function, FunctionType):
            raise CannotStoreError(f"{function!r}, which is wrapped by compiled code")
        elif node := source_of(function):
            self.function = function
            # Its decorators have returned it unchanged, or what they returned is stored separately.
            node.decorator_list = []
        else:
            what = f"the function {function.__qualname__}, whose source Python does not have"
            raise CannotStoreError(what, _GIVE_IT_SOURCE)
        self._node = node
        self.name = self.function.__code__.co_name
        self.member_names: set[str] = set()

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The global and closure variables that the function reads, by name."""
        function, code = self.function, self.function.__code__
        found: dict[str, Variable] = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                found[name] = Variable(cell.cell_contents, is_in_closure=True)
        decorators = (node for each in self._node.decorator_list for node in ast.walk(each))
        in_decorators = [node.id for node in decorators if isinstance(node, ast.Name)]
        for name, attributes in [*variables_read(code), *((name, ()) for name in in_decorators)]:
            is_of_a_class_body = name == "__name__"
            if name not in found and name in function.__globals__ and not is_of_a_class_body:
                found[name] = Variable(function.__globals__[name], is_in_closure=False)
            if name in found:
                found[name].uses.add(attributes)
                found[name].is_in_decorator = name in in_decorators
        return found

    def statement(self, name: str, express: Express) -> str:
        """Return the `def` statement under this name. `express` writes the default values."""

        def parsed(value: Any) -> ast.expr:
            return ast.parse(express(value), mode="eval").body

        node, keywords = self._node, self.function.__kwdefaults__ or {}
        node.name = name
        node.args.defaults = [parsed(value) for value in self.function.__defaults__ or ()]
        node.args.kw_defaults = [
            parsed(keywords[each.arg]) if each.arg in keywords else None
            for each in node.args.kwonlyargs
        ]
        return ast.unparse(ast.fix_missing_locations(node))


class _Method(NamedTuple):
    name: str
    definition: FunctionDefinition
    decorator: type | str | None
    """Its decorator, such as `staticmethod` or the text `NAME.setter`."""


class ClassDefinition:
    """The definition of an ordinary class, a dataclass, an enumeration or a named tuple."""

    def __init__(self, kind: type) -> None:
        if type(kind) not in (type, ABCMeta, EnumType):
            raise CannotStoreError(f"the class {kind.__name__}, which has a metaclass of its own")
        self.kind: Any = kind
        self.name = kind.__name__
        members = vars(kind)
        self.member_names = set(members)
        self._is_dataclass = "__dataclass_fields__" in members
        self._is_named_tuple = issubclass(kind, tuple) and "_fields" in members
        is_generated = self._is_dataclass or self._is_named_tuple or isinstance(kind, EnumType)
        fields = {*members.get("__dataclass_fields__", ()), *members.get("_fields", ())}
        fields |= set(members.get("_member_names_", ()))

        self._methods: list[_Method] = []
        self._attributes: dict[str, Any] = {}
        for name, member in members.items():
            is_reserved = name.startswith("_" if is_generated else "__")
            is_alias = isinstance(member, FunctionType) and not is_generated  # `__call__ = forward`
            if methods := list(self._methods_in(name, member)):
                self._methods += methods
            elif name in fields or isinstance(member, MemberDescriptorType) or name == "_abc_impl":
                continue
            elif is_alias or not is_reserved:
                self._attributes[name] = member

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The global and closure variables that the class's methods read, by name."""
        found: dict[str, Variable] = {}
        for method in self._methods:
            for name, variable in method.definition.variables.items():
                first = found.setdefault(name, variable)
                first.uses |= variable.uses
                first.is_in_decorator |= variable.is_in_decorator
        found.pop("__class__", None)  # The copy of the class gives its methods their own.
        return found

    def statement(self, name: str, express: Express) -> str:
        """Return the `class` statement under this name. `express` writes bases and attributes."""
        bases = [NamedTuple] if self._is_named_tuple else self.kind.__bases__
        listed = ", ".join(express(base) for base in bases if base not in (object, Generic))
        header = f"class {name}({listed}):"
        if self._is_dataclass:
            given = self.kind.__dataclass_params__
            options = (
                f"init={given.init}, eq={given.eq}, order={given.order}, frozen={given.frozen}"
            )
            header = f"@{express(dataclasses.dataclass)}({options})\n{header}"
        body = list(self._fields(express))
        body += [f"{name} = {express(value)}" for name, value in self._attributes.items()]
        for member, definition, decorator in self._methods:
            text = definition.statement(member, express)
            if decorator:
                text = f"@{decorator if isinstance(decorator, str) else express(decorator)}\n{text}"
            body.append("\n" + text)
        return header + "\n" + indent("\n".join(body) or "pass", "    ")

    def _methods_in(self, name: str, member: Any) -> Iterator[_Method]:
        """Yield the functions of a member that were written in this class's own body."""
        parts: list[tuple[Any, type | str | None]] = [(member, None)]
        if isinstance(member, staticmethod | classmethod):
            parts = [(member.__func__, type(member))]
        elif isinstance(member, cached_property):
            parts = [(member.func, cached_property)]
        elif isinstance(member, property):
            parts = [(member.fget, property), (member.fset, f"{name}.setter")]
        for function, decorator in parts:
            inner = inspect.unwrap(function) if callable(function) else None
            if isinstance(inner, FunctionType) and class_name_of(inner.__code__) == self.name:
                yield _Method(name, FunctionDefinition(function), decorator)

    def _fields(self, express: Express) -> Iterator[str]:
        if isinstance(self.kind, EnumType):
            for name, member in vars(self.kind)["_member_map_"].items():
                yield f"{name} = {express(member.value)}"
        elif self._is_named_tuple:
            defaults = self.kind._field_defaults
            for name in self.kind._fields:
                default = f" = {express(defaults[name])}" if name in defaults else ""
                yield f"{name}: object{default}"
        elif self._is_dataclass:
            fields = dataclasses.fields(self.kind)
            if len(fields) < len(self.kind.__dataclass_fields__):
                raise CannotStoreError(f"the dataclass {self.name}, with a ClassVar or an InitVar")
            for field in fields:
                keys = "default", "default_factory", "init", "compare", "kw_only"
                given = {key: getattr(field, key) for key in keys}
                options = ", ".join(
                    f"{key}={express(value)}"
                    for key, value in given.items()
                    if value is not dataclasses.MISSING
                )
                yield f"{field.name}: object = {express(dataclasses.field)}({options})"
