"""Every `>>>` example in the source gives what it shows."""

import ast
import doctest
from importlib import import_module

import pytest

from tests.helpers import ROOT

SOURCES = [
    path.relative_to(ROOT)
    for package in ("study", "datamodules")
    for path in sorted((ROOT / package).rglob("*.py"))
    if ">>>" in path.read_text()
]


def docstrings(path):
    """Unlike doctest's own finder, this also finds the docstrings of constants and attributes."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str):
            yield node.lineno, node.value.value


@pytest.mark.parametrize("source", SOURCES, ids=str)
def test_the_examples_in_the_docstrings_of(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = import_module(".".join(source.with_suffix("").parts).removesuffix(".__init__"))
    parser = doctest.DocTestParser()
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    runner, failures = doctest.DocTestRunner(verbose=False, optionflags=flags), []
    for line, text in docstrings(ROOT / source):
        examples = parser.get_doctest(text, vars(module), module.__name__, str(source), line - 1)
        runner.run(examples, out=failures.append)
    assert not failures, "".join(failures)
    assert runner.tries == (ROOT / source).read_text().count(">>> ")
