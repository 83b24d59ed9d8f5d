"""Monte Carlo prediction: dropout on, everything else in evaluation mode."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from study.dropout.layers import dropout_layers
from study.dropout.maths import Masks


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Hold the model in evaluation mode, then give each module its own flag back."""
    flags = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in flags:
            module.training = training


@contextmanager
def forcing(model: nn.Module, masks: Masks) -> Iterator[None]:
    """Make every dropout layer draw this kind of mask, whatever its training flag."""
    before = [(layer, layer.forced_masks) for layer in dropout_layers(model).values()]
    for layer, _ in before:
        layer.forced_masks = masks
    try:
        yield
    finally:
        for layer, forced in before:
            layer.forced_masks = forced


def mc_predict(model: nn.Module, x: Tensor, samples: int) -> Tensor:
    """The model's outputs under true Bernoulli masks, shaped (samples, *output.shape).

    Normalisation layers stay in evaluation mode, and the model is left as it was found.
    """
    if samples < 1:
        raise ValueError(f"samples must be at least 1, not {samples}.")
    with torch.no_grad(), evaluating(model), forcing(model, "bernoulli"):
        return torch.stack([model(x) for _ in range(samples)])
