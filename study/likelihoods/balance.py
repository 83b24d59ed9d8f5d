"""Class weights for pixels, which leave the network's own probabilities untilted."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from datamodules.core.descriptions import VOID


def class_weights(masks: Iterable[Tensor], classes: int, offset: float) -> Tensor:
    """1 / ln(offset + a class's share), scaled to a mean of 1 over the labelled pixels."""
    counts = torch.zeros(classes, dtype=torch.int64)
    for mask in masks:
        counts += mask.flatten().bincount(minlength=classes)[:classes]
    shares = counts / counts.sum()
    weights = 1 / (offset + shares).log()
    return weights / (weights @ shares)


def weighted_nll(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Weights tilt the best prediction. The logits are tilted alike, here and only here."""
    tilted = logits + weights.log()[:, None, None]
    total = cross_entropy(tilted, targets, weights, ignore_index=VOID, reduction="sum")
    return total / (targets != VOID).sum().clamp(min=1)
