"""Finds the source of a live function, and the variables that it reads."""

import ast
import copy
import dis
import linecache
import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from types import CodeType, FunctionType

Attributes = tuple[str, ...]
"""The attributes that follow a variable where it is read: `("nn", "Linear")` after `torch`."""

_READS_VARIABLE = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_READS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_PADDING = ("PUSH_NULL", "EXTENDED_ARG", "NOP")
_UNEVALUATED_ANNOTATIONS = 0x1000000  # The flag of `from __future__ import annotations`.


def source_of(function: FunctionType) -> ast.FunctionDef | None:
    """Return the function's definition, or None if Python has no text that compiles to it.

    The comparison matters, since a file may have been edited after it was imported.
    """
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    texts = [text] if text else sys.orig_argv  # The program of `python -c` is among the arguments.
    nodes = (node for each in texts for node in _definitions(each))
    candidates = [node for node in nodes if _name_of(node) == code.co_name]
    for node in sorted(candidates, key=lambda node: abs(node.lineno - code.co_firstlineno)):
        if not _compiles_to(node, code):
            continue
        if isinstance(node, ast.FunctionDef):
            return copy.deepcopy(node)
        definition = _parsed("def function(): pass")
        definition.args, definition.body = copy.deepcopy(node.args), [ast.Return(node.body)]
        return definition
    return None


def variables_read(code: CodeType) -> Iterator[tuple[str, Attributes]]:
    """Yield each read of a global variable or of the closure, nested functions included."""
    for nested in _with_nested(code):
        instructions = [
            instruction
            for instruction in dis.get_instructions(nested)
            if instruction.opname not in _PADDING
        ]
        for index, instruction in enumerate(instructions):
            if instruction.opname not in _READS_VARIABLE:
                continue
            if instruction.opname == "LOAD_DEREF" and instruction.argval not in code.co_freevars:
                continue
            following = takewhile(
                lambda each: each.opname in _READS_ATTRIBUTE, instructions[index + 1 :]
            )
            yield instruction.argval, tuple(each.argval for each in following)


def class_name_of(code: CodeType) -> str | None:
    """Return the name of the class in whose body this function was written, if there is one."""
    *parents, _ = code.co_qualname.split(".")
    return parents[-1] if parents and parents[-1].isidentifier() else None


@lru_cache(maxsize=16)
def _definitions(text: str) -> list[ast.FunctionDef | ast.Lambda]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]


def _name_of(node: ast.FunctionDef | ast.Lambda) -> str:
    return node.name if isinstance(node, ast.FunctionDef) else "<lambda>"


def _parsed(text: str) -> ast.FunctionDef:
    (definition,) = ast.parse(text).body
    assert isinstance(definition, ast.FunctionDef)
    return definition


def _compiles_to(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    """Return whether the node compiles to this code, given the same closure and class name."""
    lines = [f"def outer({', '.join(code.co_freevars)}):"]
    class_name = class_name_of(code)
    defined = class_name or code.co_name
    if defined.isidentifier() and defined not in code.co_freevars:
        lines.append(f" global {defined}")
    if class_name:
        lines.append(f" class {class_name}:")
    module = ast.parse("\n".join([*lines, "  pass" if class_name else " pass"]))
    scope = [each for each in ast.walk(module) if isinstance(each, ast.FunctionDef | ast.ClassDef)]
    scope[-1].body.append(node if isinstance(node, ast.FunctionDef) else ast.Expr(node))
    flags = code.co_flags & _UNEVALUATED_ANNOTATIONS
    try:
        compiled = compile(ast.fix_missing_locations(module), "", "exec", flags, dont_inherit=True)
    except SyntaxError:
        return False
    namesakes = (each for each in _with_nested(compiled) if each.co_name == code.co_name)
    return _meaning(code) in map(_meaning, namesakes)


def _meaning(code: CodeType) -> list[object]:
    """Return what the code does, without the details that depend on the text around it."""
    meaning: list[object] = [code.co_varnames, code.co_argcount, code.co_kwonlyargcount]
    for instruction in dis.get_instructions(code):
        if instruction.opname in _PADDING:
            continue
        name = "LOAD_ATTR" if instruction.opname in _READS_ATTRIBUTE else instruction.opname
        if isinstance(instruction.argval, CodeType):
            meaning.append(_meaning(instruction.argval))
        elif instruction.opcode in dis.hasjrel or "<locals>" in repr(instruction.argval):
            meaning.append(name)
        else:
            meaning.append((name, repr(instruction.argval)))
    return meaning


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)
