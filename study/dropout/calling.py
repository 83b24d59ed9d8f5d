"""Helpers for models whose inputs and outputs are tensors, tuples, dicts or dataclasses."""

import copy
import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn


def call(model: nn.Module, inputs: Any) -> Any:
    """Call the model. A dict or a tuple is unpacked, unless `forward` takes it as one argument."""
    if isinstance(inputs, Mapping) and (named := keywords(model, inputs)):
        return model(**named)
    if type(inputs) in (tuple, list):
        kinds = [parameter.kind for parameter in _parameters(model).values()]
        if len(kinds) > 1 or inspect.Parameter.VAR_POSITIONAL in kinds:
            return model(*inputs)
    return model(inputs)


def keywords(model: nn.Module, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the inputs that `forward` takes as keywords, or none if a required one is missing."""
    parameters = _parameters(model).values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if any(p.default is p.empty and p.name not in inputs for p in named):
        return {}
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        return dict(inputs)
    return {p.name: inputs[p.name] for p in named if p.name in inputs}


def stacked(samples: Sequence[Any]) -> Any:
    """Combine several outputs of one structure into a single output of that structure.

    Tensors are stacked along a new first axis. None stays None, and other values become lists.
    """
    first = samples[0]
    layouts = [_layout(sample) for sample in samples]
    for layout in layouts:
        if layout != layouts[0]:
            raise ValueError(
                f"The samples cannot be stacked: where one has {layouts[0]}, another has {layout}. "
                "Wrap the model in a module whose output has a fixed shape."
            )
    if first is None:
        return None
    if isinstance(first, Tensor):
        return torch.stack(list(samples))
    if isinstance(first, Mapping):
        parts = {key: stacked([sample[key] for sample in samples]) for key in first}
        return type(first)(**parts) if dataclasses.is_dataclass(first) else parts
    if dataclasses.is_dataclass(first):
        result = copy.copy(first)  # Its constructor might check shapes, or compute fields.
        for field in dataclasses.fields(first):
            values = [getattr(sample, field.name) for sample in samples]
            object.__setattr__(result, field.name, stacked(values))
        return result
    if isinstance(first, tuple | list):
        build = getattr(first, "_make", type(first))
        return build([stacked(values) for values in zip(*samples, strict=True)])
    return list(samples)


def _layout(value: Any) -> str:
    """Describe what must agree between samples for them to be stacked."""
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    if isinstance(value, Mapping):
        return f"the keys {sorted(map(str, value))}"
    if isinstance(value, tuple | list):
        return f"a sequence of {len(value)}"
    return "None" if value is None else "a value"


def tensors(output: Any) -> list[Tensor]:
    """Return all the tensors in nested dicts, sequences and dataclasses."""
    if dataclasses.is_dataclass(output):
        output = {field.name: getattr(output, field.name) for field in dataclasses.fields(output)}
    parts = output.values() if isinstance(output, Mapping) else output
    if isinstance(output, Mapping | tuple | list):
        return [tensor for part in parts for tensor in tensors(part)]
    return [output] if isinstance(output, Tensor) else []


def logits_of(output: Any) -> Any:
    """Return an output's `logits` if it has any, or else its first tensor that is not a scalar."""
    named = output if isinstance(output, Mapping) else getattr(output, "__dict__", {})
    if named.get("logits") is not None:
        return named["logits"]
    return next((tensor for tensor in tensors(output) if tensor.ndim), output)


def _parameters(model: nn.Module) -> Mapping[str, inspect.Parameter]:
    # `torch.compile` has no public way back to its module, whose signature it hides.
    return inspect.signature(getattr(model, "_orig_mod", model).forward).parameters
