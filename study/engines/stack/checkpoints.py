"""Converts between a stack's rows of weights and the one layout in which an MLP is stored.

That layout is the `state_dict` of the network that the Lightning engine trains. So either engine
loads what the other has trained.
"""

import math
from itertools import pairwise

import torch

from study.engines.checks import State
from study.models.mlp import Layout, layer_names


def to_checkpoint(member: State, layout: Layout) -> State:
    """Split one member's `weights` and `logits` into the named tensors of a checkpoint."""
    shapes = _shapes(layout)
    parts = member["weights"].split([math.prod(shape) for shape in shapes.values()])
    # The network holds this value even where it has no use for it.
    checkpoint = {"constant": member["weights"].new_zeros(())}
    for (name, shape), part in zip(shapes.items(), parts, strict=True):
        checkpoint[name] = part.view(shape).clone()
    for name, logit in zip(_logit_names(layout), member["logits"], strict=True):
        checkpoint[name] = logit.clone()
    if "grid" in member:
        checkpoint["grid"] = member["grid"]
    return checkpoint


def from_checkpoint(checkpoint: State, layout: Layout) -> State:
    """Join a checkpoint's tensors into one member's `weights` and `logits`."""
    member = {
        "weights": torch.cat([checkpoint[name].flatten() for name in _shapes(layout)]),
        "logits": torch.stack([checkpoint[name] for name in _logit_names(layout)]),
    }
    if "grid" in checkpoint:
        member["grid"] = checkpoint["grid"]
    return member


def _shapes(layout: Layout) -> dict[str, tuple[int, ...]]:
    """Return the shape of each named tensor, in the order in which a member's row holds them."""
    shapes: dict[str, tuple[int, ...]] = {}
    names = layer_names(layout.hidden)
    for name, (fan_in, fan_out) in zip(names, pairwise(layout.widths), strict=True):
        shapes[f"network.{name}.layer.weight"] = (fan_out, fan_in)
        shapes[f"network.{name}.layer.bias"] = (fan_out,)
    for name in layout.free_outputs:
        shapes[name] = ()
    if layout.frequencies:
        shapes["network.embedding.frequencies"] = (layout.numbers, layout.frequencies)
    return shapes


def _logit_names(layout: Layout) -> list[str]:
    return [f"network.{name}.logit" for name in layer_names(layout.hidden)]
