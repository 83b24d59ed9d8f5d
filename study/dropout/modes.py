"""Context managers that set the modes of a model's parts, and restore them afterwards."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from study.dropout.base import Dropout, MaskRequest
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


@contextmanager
def masks_from(
    source: Callable[[MaskRequest], Tensor], layers: Iterable[Dropout]
) -> Iterator[None]:
    """Make these layers take their masks from `source`, and not draw them themselves."""
    before = {layer: layer.mask_source for layer in layers}
    for layer in before:
        vars(layer)["mask_source"] = source  # A module's `__setattr__` is slow for every step.
    try:
        yield
    finally:
        for layer, earlier in before.items():
            vars(layer)["mask_source"] = earlier


@contextmanager
def in_training_mode(model: nn.Module, modules: Collection[nn.Module]) -> Iterator[None]:
    """Hold exactly these modules in training mode, without their children."""
    flags = [(module, module.training) for module in model.modules()]
    for module, _ in flags:
        module.training = module in modules
    try:
        yield
    finally:
        for module, training in flags:
            module.training = training
