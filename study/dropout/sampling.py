"""Monte Carlo prediction: dropout on, everything else in evaluation mode."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from study.dropout.calling import call, stacked, tensors
from study.dropout.layers import dropout_layers
from study.dropout.maths import Masks


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Hold the model in evaluation mode, then give each module its own flag back."""
    flags = [(module, module.training) for module in model.modules()]
    model.eval()
    cudnn = torch.backends.cudnn.enabled
    if torch.is_grad_enabled() and any(isinstance(module, nn.RNNBase) for module, _ in flags):
        torch.backends.cudnn.enabled = False  # Its RNNs have no backward pass in evaluation mode.
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = cudnn
        for module, training in flags:
            module.training = training


@contextmanager
def forcing(model: nn.Module, masks: Masks) -> Iterator[None]:
    """Make every dropout layer draw this kind of mask, whatever its training flag."""
    before = [(layer, layer.forced_masks) for layer in dropout_layers(model).values()]
    switches = {
        layer.switch: layer.switch.training for layer, _ in before if layer.switch is not None
    }
    for layer, _ in before:
        layer.forced_masks = masks
    for switch, training in switches.items():
        switch.training = training or masks != "off"
    try:
        yield
    finally:
        for layer, forced in before:
            layer.forced_masks = forced
        for switch, training in switches.items():
            switch.training = training


def switch_own_dropout(model: nn.Module, sampling: bool, training: bool = False) -> None:
    """Sampling is training mode for all but normalisation, which also reaches F.dropout."""
    for module in model.modules():
        module.training = training if isinstance(module, _NormBase) else sampling


def mc_predict(model: nn.Module, x: Any, samples: int) -> Any:
    """The model's outputs under true Bernoulli masks, each tensor shaped (samples, *its shape).

    `x` is an input, a tuple of them, or a dict of keywords. A model without learned dropout samples
    its own. Normalisation layers stay in evaluation mode, and the model is left as it was found.
    """
    if samples < 1:
        raise ValueError(f"samples must be at least 1, not {samples}.")
    with torch.no_grad(), evaluating(model), forcing(model, "bernoulli"):
        if not dropout_layers(model):
            switch_own_dropout(model, sampling=True)
        outputs = stacked([call(model, x) for _ in range(samples)])
    if samples > 1 and all((tensor == tensor[0]).all() for tensor in tensors(outputs)):
        warnings.warn(
            "All samples are equal. The model has no dropout, or its rates are too small to drop "
            "anything.",
            stacklevel=2,
        )
    return outputs
