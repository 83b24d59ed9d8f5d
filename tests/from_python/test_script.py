"""A stored script behaves as the live object does, and its text changes when that behaviour may."""

import importlib
import itertools
import linecache
import sys
import textwrap
from types import ModuleType

import pytest
import torch

from study.from_python.definitions import CannotStoreError
from study.from_python.script import Script

PRELUDE = """
import abc, argparse, collections, dataclasses, enum, functools, logging, os, pathlib, threading
import typing
import numpy as np, pandas as pd, torch
import torch.nn.functional as F
from torch import nn
"""
CASES = {
    "globals as they are now": """
        WIDTH = 3
        def helper(x): return x * WIDTH
        def f(): return helper(2), F.relu(torch.tensor(-1.0)).item()
        WIDTH = 5
    """,
    "defaults as they were": """
        made = [lambda w=w, *, v=-w: (w, v) for w in (1, 2)]
        f = made[0]
    """,
    "lambdas on one line": "g, f, h = (lambda: 1), (lambda: 2.0), (lambda: 3)",
    "closures of one name": """
        def scaled(k):
            def times(x): return k * x
            return times
        k, two, three = 100, scaled(2), scaled(3)
        f = lambda: (two(1), three(1), k)
    """,
    "a closure that counts and recurs": """
        def make():
            calls = 0
            def depth(n=3):
                nonlocal calls
                calls += 1
                return depth(n - 1) if n else calls
            return depth
        f = make()
    """,
    "mutual recursion": """
        def even(n): return n == 0 or odd(n - 1)
        def odd(n): return n != 0 and even(n - 1)
        f = functools.partial(even, n=7)
    """,
    "a shadowed builtin": """
        max = 7
        f = lambda limit=float("inf"): (max, min(1, limit))
    """,
    "modules": """
        WIDTH = 4
        class Block(nn.Module):
            gain = WIDTH
            def __init__(self, width=WIDTH, act=nn.Tanh):
                super().__init__()
                self.__layer, self.act = nn.Linear(width, width), act()
            @torch.no_grad()
            def forward(self, x): return self.act(self.__layer(x)) * self.gain * self.one()
            @staticmethod
            def one(): return 1
            @property
            def size(self): return self.__layer.in_features
        class Net(Block):
            def __init__(self):
                super(Net, self).__init__()
            @classmethod
            def make(cls): return cls()
        WIDTH, Block.gain = 9, 2
        Net.extra = lambda self: self.size + 1
        def f():
            out = (net := Net.make())(torch.ones(4))
            return out.tolist(), out.requires_grad, net.extra(), list(net.state_dict())
    """,
    "a class inside a function": """
        def make(width):
            class Net(nn.Linear):
                def __init__(self):
                    super().__init__(2, width)
            return Net
        small, large = make(1), make(3)
        def f():
            class Local: size = small().out_features
            return Local.size, large().out_features, large.__name__
    """,
    "settings objects": """
        class Act(enum.Enum):
            SOFT = "soft"
            def loud(self): return self.value.upper()
        @dataclasses.dataclass(frozen=True)
        class Config:
            act: Act = Act.SOFT
            sizes: list = dataclasses.field(default_factory=lambda: [1])
            def total(self): return sum(self.sizes)
        Pair = collections.namedtuple("Pair", "a b", defaults=[2])
        config, pair = Config(sizes=[2, 3]), Pair(1)
        args = argparse.Namespace(path=pathlib.Path("a"), tags={"x", "y"}, kind=torch.float64)
        log, order = logging.getLogger("net"), collections.OrderedDict(b=np.float32(2))
        def f():
            own = config.total(), config.act.loud(), Config().sizes, tuple(Pair(0)), pair.b
            return own, vars(args), log.name, order
    """,
    "arrays and a layer": """
        mask, base = np.array([[1.5, np.nan]]), nn.Sequential(nn.Linear(2, 1), nn.BatchNorm1d(1))
        base.eval()
        def f(): return np.nansum(mask), mask.dtype, base(torch.ones(1, 2)).tolist()
    """,
    "only the shape of data": """
        X, frame = np.zeros((500_000, 3)), pd.DataFrame({"a": [1], "b": [2]})
        def f(): return X.shape[1], len(frame.columns)
    """,
    "decorators": """
        def doubled(function):
            def wrapper(): return 2 * function()
            return wrapper
        @doubled
        def g(): return 4
        @functools.cache
        def f(): return g()
    """,
}
_cells = itertools.count()


def cell(text, has_source=True):
    """Run code as a notebook does: without a file, and with its imports in an earlier cell."""
    text, name = textwrap.dedent(text), f"<cell {next(_cells)}>"
    if has_source:
        linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    variables = {"__name__": "__main__"}
    exec(PRELUDE, variables)
    exec(compile(text, name, "exec"), variables)
    return variables["f"]


def called(function):
    torch.manual_seed(0)
    return function()


@pytest.fixture
def load(monkeypatch):
    def loaded(script):
        monkeypatch.setitem(sys.modules, "stored", module := ModuleType("stored"))
        exec(script.text, vars(module))
        return module.f

    return loaded


@pytest.mark.parametrize("case", CASES)
def test_the_copy_does_what_the_object_does(case, load):
    function = cell(CASES[case])
    script = Script("f", function)
    assert called(load(script)) == called(function)

    torch.manual_seed(0)
    moved = cell("\n\n# A comment.\n" + textwrap.dedent(CASES[case]))
    assert Script("f", moved).text == script.text


@pytest.mark.parametrize(
    "text",
    [
        "K = {}\ndef g(): return K\nf = lambda: g()",
        "f = (lambda k: lambda: k)({})",
        "f = functools.partial(lambda k: k, {})",
        "class f:\n k = 0\nf.k = {}",
        "a = np.array([{}])\nf = lambda: a.sum()",
        "f = lambda: {}",
    ],
)
def test_any_change_gives_another_text(text):
    assert len({Script("f", cell(text.format(k))).text for k in (1, 2)}) == 2


def test_a_users_module_is_copied_as_it_was_imported(tmp_path, monkeypatch, load):
    file = tmp_path / "my_parts.py"
    file.write_text("K = 1\ndef part(): return K + 10\ndef unused(): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "my_parts", None)
    del sys.modules["my_parts"]
    importlib.import_module("my_parts").K = 2
    function = cell("import my_parts\nf = lambda: my_parts.part()")
    script = Script("f", function)
    file.write_text("K = 1\ndef part(): return K + 999\n")
    linecache.checkcache(str(file))
    with pytest.raises(CannotStoreError, match="function part, whose source") as refusal:
        Script("f", function)
    assert "import that again" in refusal.value.remedy
    file.unlink()
    del sys.modules["my_parts"]
    assert load(script)() == 12
    assert "unused" not in script.text


def test_the_environment_is_not_copied(monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "hunter2")
    assert "hunter2" not in Script("f", cell("from os import environ\nf = lambda: environ")).text


def test_code_without_source_is_refused_unless_it_is_the_program_of_python_c(monkeypatch, load):
    function = cell(program := "f = lambda: 41", has_source=False)
    with pytest.raises(CannotStoreError, match="<lambda>, whose source Python does not have"):
        Script("f", function)
    monkeypatch.setattr(sys, "orig_argv", ["python", "-c", program, "lambda: 42"])
    assert load(Script("f", function))() == 41


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lock = threading.Lock()\ndef g(): return lock\nf = lambda: g()", "lock.*`lock`"),
        ("big = torch.zeros(300_000)\nf = lambda: big + 1", "over 200,000 numbers.*`big`"),
        ("df = pd.DataFrame({'a': [1]})\nf = lambda: df['a']", "content of a DataFrame.*`df`"),
        ("loop = []\nloop.append(loop)\nf = lambda: loop", "refers to itself"),
    ],
)
def test_what_cannot_be_stored_is_named(text, message):
    with pytest.raises(CannotStoreError, match=message):
        Script("f", cell(text))
