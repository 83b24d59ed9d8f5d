"""A multilayer perceptron with dropout on the input of every layer."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from study.core.specs import NetworkSpec
from study.models.network import DropoutFactory

ACTIVATIONS: dict[str, type[nn.Module]] = {"relu": nn.ReLU, "silu": nn.SiLU}


def layer_names(hidden: Sequence[int]) -> tuple[str, ...]:
    """A rate is named after what it drops: the input, or a hidden layer's units."""
    return ("input", *(f"hidden{depth + 1}" for depth in range(len(hidden))))


def initial_weights(widths: Sequence[int], seed: int) -> Tensor:
    """Each layer's weights and then its biases, uniform within 1 / sqrt(fan_in) as torch's are."""
    sizes = [(fan_in + 1) * fan_out for fan_in, fan_out in pairwise(widths)]
    bounds = np.repeat([fan_in**-0.5 for fan_in in widths[:-1]], sizes)
    uniform = np.random.default_rng(seed).uniform(-1, 1, sum(sizes))
    return torch.from_numpy(uniform * bounds).to(torch.get_default_dtype())


def build(spec: NetworkSpec, inputs: int, dropout: DropoutFactory) -> nn.Module:
    options = spec.settings.model
    widths = [inputs, *options.hidden, spec.outputs]
    layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
    # From the fit's seed, as the stack engine draws them, so that both start alike.
    weights = initial_weights(widths, torch.initial_seed())
    sizes = [parameter.numel() for parameter in layers.parameters()]
    for parameter, values in zip(layers.parameters(), weights.split(sizes), strict=True):
        parameter.data.copy_(values.view_as(parameter))
    network = nn.Sequential()
    for depth, (name, layer) in enumerate(zip(layer_names(options.hidden), layers, strict=True)):
        if depth:
            network.add_module(f"activation{depth}", ACTIVATIONS[options.activation]())
        network.add_module(name, dropout(layer))
    return network
