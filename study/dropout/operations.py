"""Versions of torch's functions with a dropout rate that use a layer's own masks instead."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from study.dropout.base import Dropout

_SATURATION = -1.7580993408473766  # The least that a SELU gives.


def drop(layer: Dropout, x: Tensor, axes: int | None = None, alpha: bool = False) -> Tensor:
    """Apply the layer's dropout to x, with a mask that varies along `x.shape[:axes]`.

    With `alpha` it is alpha dropout (Klambauer et al. 2017): dropped units take a SELU's lowest
    value, and the mean and the variance are preserved.
    """
    mask = layer.draw_mask(x, axes)
    if not alpha:
        return x * mask
    logit = layer.logit.detach() if layer.masks == "bernoulli" else layer.logit
    p = logit.sigmoid().to(x.dtype)
    dropped = (x - _SATURATION) * mask * (1 - p) + _SATURATION
    return (dropped - p * _SATURATION) * ((1 - p) * (1 + p * _SATURATION**2)).rsqrt()


def _dropout(
    axes: int | None,
    alpha: bool,
    layer: Dropout,
    _: object,
    input: Tensor,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    return drop(layer, input, axes, alpha)


def _attention(
    layer: Dropout,
    function: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: object = None,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Compute `scaled_dot_product_attention` explicitly, with the layer's mask on its weights."""
    if query.is_cuda and layer.masks == "bernoulli" and not layer.logit.requires_grad:
        # A fixed rate gets the fused kernel that a plain script would, or its cost would be unfair.
        layer.elements = math.prod(query.shape[1:-1]) * key.shape[-2]
        options = {"is_causal": is_causal, "scale": scale, "enable_gqa": enable_gqa}
        rate = layer.rate if layer.known_rate is None else layer.known_rate
        return function(query, key, value, attn_mask, rate, **options)
    if enable_gqa:
        groups = query.shape[-3] // key.shape[-3]
        key, value = (part.repeat_interleave(groups, -3) for part in (key, value))
    scores = query * (1 / math.sqrt(query.shape[-1]) if scale is None else scale) @ key.mT
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if attn_mask is None:
        return drop(layer, scores.softmax(-1)) @ value
    if attn_mask.dtype == torch.bool:
        attn_mask = scores.new_zeros(attn_mask.shape).masked_fill(~attn_mask, -math.inf)
    if is_causal:
        return drop(layer, (scores + attn_mask).softmax(-1)) @ value
    # A query that may attend to no key gets zeros, as in torch.
    sees_no_key = attn_mask.isneginf().all(-1, keepdim=True)
    weights = (scores + attn_mask.masked_fill(sees_no_key, 0)).softmax(-1).to(value.dtype)
    return (drop(layer, weights) @ value).masked_fill(sees_no_key, 0)


def _recurrence(layer: Dropout, function: Callable[..., Any], x: Tensor, *args: Any) -> Any:
    """Run a recurrent network one level at a time, with the layer's dropout between the levels."""
    # A packed sequence brings its batch sizes first, and has no `batch_first` at the end.
    is_packed = isinstance(args[0], Tensor) and not args[0].is_floating_point()
    batch_sizes, rest = (args[:1], args[1:]) if is_packed else ((), args)
    hidden, weights, has_bias, depth, _rate, _training, bidirectional, *batch_first = rest
    weights_per_level = len(weights) // depth
    directions = 2 if bidirectional else 1
    # One level, no dropout, and training mode, without which cuDNN has no backward pass.
    options = has_bias, 1, 0.0, True, bidirectional, *batch_first

    final_states = []
    for level in range(depth):
        rows = slice(level * directions, (level + 1) * directions)
        state = hidden[rows] if isinstance(hidden, Tensor) else [part[rows] for part in hidden]
        level_weights = weights[level * weights_per_level : (level + 1) * weights_per_level]
        if level > 0:
            x = drop(layer, x)
        x, *final_state = function(x, *batch_sizes, state, level_weights, *options)
        final_states.append(final_state)
    return x, *map(torch.cat, zip(*final_states, strict=True))


OPERATIONS: dict[str, Callable[..., Any]] = {
    "dropout": partial(_dropout, None, False),
    "dropout1d": partial(_dropout, -1, False),
    "dropout2d": partial(_dropout, 2, False),
    "dropout3d": partial(_dropout, -3, False),
    "feature_dropout": partial(_dropout, 2, False),
    "alpha_dropout": partial(_dropout, None, True),
    "feature_alpha_dropout": partial(_dropout, 2, True),
    "scaled_dot_product_attention": _attention,
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), _recurrence),
}
"""The replacement for each of torch's functions, by that function's name.

Each takes the layer, torch's function, and that function's arguments.
"""
