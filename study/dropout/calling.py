"""Calls a model on inputs as loaders give them, and stacks outputs as models give them."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn


def call(model: nn.Module, inputs: Any) -> Any:
    """A dict holds keywords and a tuple arguments, unless `forward` takes the whole as one."""
    if isinstance(inputs, Mapping) and (named := keywords(model, inputs)):
        return model(**named)
    if type(inputs) in (tuple, list):
        kinds = [parameter.kind for parameter in _parameters(model).values()]
        if len(kinds) > 1 or inspect.Parameter.VAR_POSITIONAL in kinds:
            return model(*inputs)
    return model(inputs)


def keywords(model: nn.Module, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Those that `forward` takes; none if they leave it short of an argument."""
    parameters = _parameters(model).values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if any(p.default is p.empty and p.name not in inputs for p in named):
        return {}
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        return dict(inputs)
    return {p.name: inputs[p.name] for p in named if p.name in inputs}


def stacked(samples: Sequence[Any]) -> Any:
    """The first sample's structure, with the samples along a new first axis of each tensor."""
    first = samples[0]
    if isinstance(first, Tensor):
        return torch.stack(list(samples))
    if dataclasses.is_dataclass(first) and not isinstance(first, type):
        names = [field.name for field in dataclasses.fields(first) if field.init]
        parts = {name: stacked([getattr(each, name) for each in samples]) for name in names}
        return dataclasses.replace(first, **parts)
    if isinstance(first, Mapping):
        return {key: stacked([each[key] for each in samples]) for key in first}
    if isinstance(first, tuple | list):
        return getattr(first, "_make", type(first))(map(stacked, zip(*samples, strict=True)))
    return first


def tensors(output: Any) -> list[Tensor]:
    if dataclasses.is_dataclass(output):
        output = vars(output)
    parts = output.values() if isinstance(output, Mapping) else output
    if isinstance(output, Mapping | tuple | list):
        return [tensor for part in parts for tensor in tensors(part)]
    return [output] if isinstance(output, Tensor) else []


def logits_of(output: Any) -> Any:
    """What a likelihood reads: `logits` where there are any, or else the first tensor with rows."""
    named = output if isinstance(output, Mapping) else getattr(output, "__dict__", {})
    if named.get("logits") is not None:
        return named["logits"]
    return next((tensor for tensor in tensors(output) if tensor.ndim), output)


def _parameters(model: nn.Module) -> Mapping[str, inspect.Parameter]:
    compiled = model._modules.get("_orig_mod")
    return inspect.signature((model if compiled is None else compiled).forward).parameters
