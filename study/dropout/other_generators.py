"""Finds out whether a model draws random numbers from elsewhere than torch's default generators.

Two passes with equal outputs do not rule that out, since a coin may fall the same way twice.
"""

import pickle
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn


class OtherGenerators:
    """Python's and NumPy's global generators, and any others that the model's code can reach."""

    def __init__(self, model: nn.Module) -> None:
        namespaces = {id(namespace): namespace for namespace in _namespaces(model)}
        values = (value for namespace in namespaces.values() for value in namespace.values())
        self._generators = [value for value in values if _is_generator(value)]

    def state(self) -> bytes:
        """Return a value that changes whenever one of them is drawn from."""
        states: list[object] = [random.getstate()]
        if numpy_random := sys.modules.get("numpy.random"):  # The library does not need NumPy.
            states.append(numpy_random.get_state(legacy=False))
        for generator in self._generators:
            is_torchs = isinstance(generator, torch.Generator)
            states.append(generator.get_state().tolist() if is_torchs else generator)
        return pickle.dumps(states)


def _namespaces(model: nn.Module) -> Iterator[Mapping[str, Any]]:
    """Yield each module's attributes, those of its class, and the globals of its `forward`."""
    yield from map(vars, model.modules())
    for kind in {type(module) for module in model.modules()}:
        yield vars(kind)
        yield getattr(kind.forward, "__globals__", {})


def _is_generator(value: object) -> bool:
    kind = type(value)
    is_numpys = kind.__module__.startswith("numpy.random") and hasattr(kind, "standard_normal")
    return is_numpys or kind in (random.Random, torch.Generator)
