"""Shell-style patterns for the names of layers, which choose layers and tie their rates."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from statistics import fmean
from typing import TypeVar

from torch import nn

from study.dropout.base import Dropout
from study.dropout.layers import dropout_layers
from study.dropout.maths import logit_of

Patterns = str | Sequence[str]

T = TypeVar("T")

_BLOCK_NUMBER = re.compile(r"(?<![^.])\d+(?=\.)")
"""A part of a dotted name that is a number, unless it is the last part."""


def selected(names: Mapping[T, Sequence[str]], include: Patterns, exclude: Patterns) -> set[T]:
    """Return the keys that `include` matches, or all if it is empty, less those of `exclude`."""
    included = matching(names, include) if include else set(names)
    return included - matching(names, exclude)


def matching(names: Mapping[T, Sequence[str]], patterns: Patterns) -> set[T]:
    """Return the keys that have a name, or a parent's name, that matches one of the patterns."""
    found: set[T] = set()
    for pattern in listed(patterns):
        matches = {
            key
            for key, paths in names.items()
            if any(
                fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}.*") for path in paths
            )
        }
        if not matches:
            known = ", ".join(first for first, *_ in list(names.values())[:20])
            raise ValueError(f"The pattern '{pattern}' matches no layer. They begin: {known}.")
        found |= matches
    return found


def tie_rates(model: nn.Module, patterns: Patterns | bool) -> None:
    """Give each group of layers one shared rate.

    A layer joins the group of the first pattern that it matches. With True for the patterns, a
    group is the layers whose names differ only in the numbers of their blocks.
    """
    names = {layer: [name] for name, layer in dropout_layers(model).items()}
    groups: dict[str, list[Dropout]] = {}
    free = [layer for layer in names if layer.leader is None and not layer.tied_as]
    if patterns is True:
        for layer in free:
            groups.setdefault(_BLOCK_NUMBER.sub("N", names[layer][0]), []).append(layer)
        groups = {name: layers for name, layers in groups.items() if len(layers) > 1}
    else:
        for pattern in listed(patterns or ()):
            fitting = matching(names, pattern)
            groups[pattern] = [layer for layer in free if layer in fitting]
            free = [layer for layer in free if layer not in fitting]
    for name, layers in groups.items():
        tie_layers(name, layers)


def tie_layers(name: str, layers: Sequence[Dropout]) -> None:
    """Give the layers that are not tied yet one rate, which starts at the mean of theirs."""
    free = [layer for layer in layers if layer.leader is None and not layer.tied_as]
    if not free:
        return
    leader, *followers = free
    leader.tied_as = name
    if rate := fmean(layer.rate for layer in free):
        leader.logit.data.fill_(logit_of(rate))
    for layer in followers:
        layer.follow(leader)


def listed(patterns: Patterns) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns
