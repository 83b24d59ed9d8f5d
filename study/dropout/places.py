"""Finds the dropout that a network already has: as modules, and as numbers that its code reads."""

import dis
import inspect
import re
from collections.abc import Iterator
from functools import cache
from types import CodeType
from typing import NamedTuple

from torch import nn

from study.dropout.layers import Dropout

CALL_PREFIX = "dropout_call_"
"""Begins the names of the modules that stand for calls of dropout functions."""

# Along how many axes the masks vary, counted as a slice's end; and whether it is alpha dropout.
_FORMS: dict[type[nn.Module], tuple[int | None, bool]] = {
    nn.Dropout: (None, False),
    nn.Dropout1d: (-1, False),
    nn.Dropout2d: (2, False),
    nn.Dropout3d: (-3, False),
    nn.AlphaDropout: (None, True),
    nn.FeatureAlphaDropout: (2, True),
}
_DEPTH = re.compile("DropPath|StochasticDepth")
_RATE = re.compile("dropout|pdrop|attn_drop")
_SHORT_RATE = re.compile("p|prob|rate|drop|drop_(p|prob|rate)")
_FUNCTION = re.compile("(feature_)?(alpha_)?dropout([123]d)?")


class Place(NamedTuple):
    """One dropout of a network, and where its rate is kept."""

    name: str
    holder: nn.Module
    """The dropout module, or the module that keeps the number."""
    attribute: str
    """The name of the holder's attribute that has the rate."""
    form: tuple[int | None, bool] | None = None
    """For a dropout module, the axes that its masks vary along, and whether it is alpha dropout."""
    reader: nn.Module | None = None
    """The module whose code passes the number on."""
    is_training_only: bool = False
    """Whether it stands for a call that the reader makes only in training mode."""

    @property
    def rate(self) -> float:
        return float(getattr(self.holder, self.attribute))


def find_places(model: nn.Module) -> tuple[list[Place], dict[str, str]]:
    """The places whose rate can be learned, and by name the reason why each other's cannot."""
    parents = {child: parent for parent in model.modules() for child in parent.children()}
    places, obstacles = [], {}
    for name, module in model.named_modules():
        if isinstance(module, Dropout):
            continue
        kind: type = type(module)
        if form := _form(module):
            is_training_only = vars(module).get("is_training_only", False)
            is_read = vars(module).get("is_read_by_parent") or _reads_rate(
                parents.get(module), name
            )
            reader = parents.get(module) if is_read or is_training_only else None
            attribute = "drop_prob" if hasattr(module, "drop_prob") else "p"
            places.append(Place(name, module, attribute, form, reader, is_training_only))
        elif _DEPTH.search(type(module).__name__):
            obstacles[name] = "a stochastic depth of an unknown kind"
        elif numbers := list(_numbers(module)):
            places += [Place(f"{name}.{n}".lstrip("."), module, n, None, module) for n in numbers]
        elif _calls_dropout_function(kind) and CALL_PREFIX + "0" not in module._modules:
            obstacles[name or "the model"] = (
                "its code calls dropout at a rate that it does not keep"
            )
    obstacles |= {place.name: "it drops everything" for place in places if place.rate >= 1}
    return [place for place in places if place.name not in obstacles], obstacles


def mentions_dropout(module: nn.Module) -> bool:
    """Whether its methods use any name that suggests dropout."""
    return any("drop" in name.lower() or "dot_product" in name for name in _names_read(module))


def _form(module: nn.Module) -> tuple[int | None, bool] | None:
    """The form of a dropout module's masks, or None for any other module."""
    for kind, form in _FORMS.items():
        if type(module).forward is kind.forward:
            return form
    rate = (
        getattr(module, "drop_prob", vars(module).get("p"))
        if _is_stochastic_depth(module)
        else None
    )
    if isinstance(rate, int | float) and vars(module).get("scale_by_keep", True):
        return int(vars(module).get("mode") != "batch"), False
    return None


def _is_stochastic_depth(module: nn.Module) -> bool:
    return bool(_DEPTH.search(type(module).__name__)) and not any(True for _ in module.children())


def _reads_rate(parent: nn.Module | None, child: str) -> bool:
    """Whether the parent may read `child.p` and apply the dropout itself."""
    return parent is not None and {child.rpartition(".")[2], "p"} <= _names_read(parent)


def _numbers(module: nn.Module) -> Iterator[str]:
    """The names of the module's attributes that hold a dropout rate."""
    # One recurrent layer has no dropout, and a container would call a further child.
    if getattr(module, "num_layers", 2) == 1 and isinstance(module, nn.RNNBase):
        return
    if isinstance(module, nn.Sequential | nn.ModuleList):
        return
    for name, value in vars(module).items():
        named = _RATE.search(name) or (_SHORT_RATE.fullmatch(name) and _may_call_dropout(module))
        is_rate = type(value) in (int, float) and 0 <= value < 1
        if named and is_rate and name in _names_read(module):
            yield name


def _may_call_dropout(module: nn.Module) -> bool:
    """Whether it mentions a dropout function. The name of its own attribute does not count."""
    names = _names_read(module)
    own = {*vars(module), *module._modules} if names.isdisjoint(("F", "functional")) else set()
    return any(map(_FUNCTION.fullmatch, names - own - set(module._modules)))


def _names_read(module: nn.Module) -> frozenset[str]:
    """The attributes and globals that its methods mention, once it has been built."""
    kind: type = type(module)
    return _names_in_class(kind)


@cache
def _names_in_class(kind: type) -> frozenset[str]:
    return frozenset(name for code in _code_of(kind) for name in code.co_names)


@cache
def _calls_dropout_function(kind: type) -> bool:
    """Whether a method names a global such as `F.dropout`, as opposed to `self.model.dropout`."""
    for code in _code_of(kind):
        is_global = False
        for step in dis.get_instructions(code):
            if step.opname not in ("LOAD_ATTR", "LOAD_METHOD", "EXTENDED_ARG"):
                is_global = step.opname == "LOAD_GLOBAL"
            if is_global and _FUNCTION.fullmatch(str(step.argval)):
                return True
    return False


def _code_of(kind: type) -> Iterator[CodeType]:
    """The code of a module class's methods and of the functions in them, but for `__init__`."""
    waiting = [
        inspect.unwrap(method).__code__
        for base in kind.__mro__[: kind.__mro__.index(nn.Module)]
        for name, method in vars(base).items()
        if inspect.isfunction(method) and name not in ("__init__", "extra_repr")
    ]
    while waiting:
        code = waiting.pop()
        waiting += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        yield code
