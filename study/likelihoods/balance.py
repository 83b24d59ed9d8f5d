"""Class weights for a segmentation's loss, applied so that predictions stay calibrated."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from datamodules.core.descriptions import VOID


def class_weights(masks: Iterable[Tensor], classes: int, offset: float) -> Tensor:
    """Return 1 / ln(offset + each class's share), scaled to a mean of 1 over labelled pixels."""
    counts = torch.zeros(classes, dtype=torch.int64)
    for mask in masks:
        counts += mask.flatten().bincount(minlength=classes)[:classes]
    shares = counts / counts.sum()
    weights = 1 / (offset + shares).log()
    return weights / (weights @ shares)


def weighted_nll(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the class-weighted mean NLL of logits (frames, classes, height, width).

    Weights move the optimal logits by their logarithms. Those are added here, and nowhere else, so
    the network's own logits remain the right ones for the unweighted data.
    """
    tilted = logits + weights.log()[:, None, None]
    total = cross_entropy(tilted, targets, weights, ignore_index=VOID, reduction="sum")
    return total / (targets != VOID).sum().clamp(min=1)
