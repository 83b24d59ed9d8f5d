"""Finds the dropout that a network already has: as modules, and as numbers that its code reads."""

import inspect
import re
from collections.abc import Iterator
from functools import cache
from types import CodeType
from typing import NamedTuple

from torch import nn

from study.dropout.layers import Dropout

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
    name: str
    holder: nn.Module
    """The dropout module, or the module that keeps the number."""
    attribute: str
    """The holder's, for the rate."""
    form: tuple[int | None, bool] | None = None
    """Of a dropout module."""
    reader: nn.Module | None = None
    """The module whose code passes the number on."""

    @property
    def rate(self) -> float:
        return float(getattr(self.holder, self.attribute))


def find_places(model: nn.Module) -> tuple[list[Place], dict[str, str]]:
    """Those whose rate can be learned; and by name, why the others' cannot."""
    parents = {child: parent for parent in model.modules() for child in parent.children()}
    places, obstacles = [], {}
    for name, module in model.named_modules():
        if isinstance(module, Dropout):
            continue
        if form := _form(module):
            reader = parents.get(module) if _reads_rate(parents.get(module), name) else None
            attribute = "drop_prob" if hasattr(module, "drop_prob") else "p"
            places.append(Place(name, module, attribute, form, reader))
        elif _DEPTH.search(type(module).__name__):
            obstacles[name] = "a stochastic depth of an unknown kind"
        elif numbers := list(_numbers(module)):
            places += [Place(f"{name}.{n}".lstrip("."), module, n, None, module) for n in numbers]
        elif _calls_dropout(module):
            obstacles[name or "the model"] = (
                "its code calls dropout at a rate that it does not keep"
            )
    obstacles |= {place.name: "it drops everything" for place in places if place.rate >= 1}
    return [place for place in places if place.name not in obstacles], obstacles


def _form(module: nn.Module) -> tuple[int | None, bool] | None:
    for kind, form in _FORMS.items():
        if type(module).forward is kind.forward:
            return form
    rate = getattr(module, "drop_prob", vars(module).get("p")) if _is_depth(module) else None
    if isinstance(rate, int | float) and vars(module).get("scale_by_keep", True):
        return int(vars(module).get("mode") != "batch"), False
    return None


def _is_depth(module: nn.Module) -> bool:
    return bool(_DEPTH.search(type(module).__name__)) and not any(True for _ in module.children())


def _reads_rate(parent: nn.Module | None, child: str) -> bool:
    return parent is not None and {child.rpartition(".")[2], "p"} <= _names_read(parent)


def _numbers(module: nn.Module) -> Iterator[str]:
    # One recurrent layer has no dropout, and a container would call a further child.
    if getattr(module, "num_layers", 2) == 1 and isinstance(module, nn.RNNBase):
        return
    if isinstance(module, nn.Sequential | nn.ModuleList):
        return
    for name, value in vars(module).items():
        named = _RATE.search(name) or (_SHORT_RATE.fullmatch(name) and _calls_dropout(module))
        if named and type(value) in (int, float) and name in _names_read(module):
            yield from [name] * (0 <= value < 1)


def _calls_dropout(module: nn.Module) -> bool:
    """As a function. The name of one of its own attributes may mean either."""
    names = _names_read(module)
    own = {*vars(module), *module._modules} if names.isdisjoint(("F", "functional")) else set()
    return any(map(_FUNCTION.fullmatch, names - own - set(module._modules)))


def _names_read(module: nn.Module) -> frozenset[str]:
    """The attributes and globals that its methods mention, once it has been built."""
    kind: type = type(module)
    return _names_in_class(kind)


@cache
def _names_in_class(kind: type) -> frozenset[str]:
    methods = (
        inspect.unwrap(method)
        for base in kind.__mro__[: kind.__mro__.index(nn.Module)]
        for name, method in vars(base).items()
        if inspect.isfunction(method) and name not in ("__init__", "extra_repr")
    )
    return frozenset(name for method in methods for name in _names(method.__code__))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()
