"""A multilayer perceptron with dropout on the input of every layer."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.core.descriptions import Input
from study.core.specs import NetworkSpec
from study.models.network import DropoutFactory
from study.models.periodic import Periodic, initial_frequencies

ACTIVATIONS: dict[str, type[nn.Module]] = {"relu": nn.ReLU, "silu": nn.SiLU}


def layer_names(hidden: Sequence[int]) -> tuple[str, ...]:
    """A rate is named after what it drops: the input, or a hidden layer's units."""
    return ("input", *(f"hidden{depth + 1}" for depth in range(len(hidden))))


class Layout(NamedTuple):
    inputs: int
    numbers: int
    """The first inputs, which are embedded."""
    frequencies: int
    widths: list[int]
    """From the embedded input to the outputs."""
    free_outputs: int
    """Learned values that do not depend on the input: a constant noise, degrees of freedom."""
    activation: str

    @classmethod
    def of(cls, spec: NetworkSpec, example: Input) -> Self:
        options, inputs, numbers = spec.settings.model, example.shape[0], example.numbers
        frequencies = int(options.frequencies) if numbers else 0
        widths = [inputs + 2 * numbers * frequencies, *spec.hidden, spec.outputs]
        free = (spec.outputs == 1) + (spec.likelihood == "student-t")
        return cls(inputs, numbers, frequencies, widths, free, options.activation)


def initial_weights(widths: Sequence[int], seed: int) -> Tensor:
    """Each layer's weights and then its biases, uniform within 1 / sqrt(fan_in) as torch's are."""
    sizes = [(fan_in + 1) * fan_out for fan_in, fan_out in pairwise(widths)]
    bounds = np.repeat([fan_in**-0.5 for fan_in in widths[:-1]], sizes)
    uniform = np.random.default_rng(seed).uniform(-1, 1, sum(sizes))
    return torch.from_numpy(uniform * bounds).to(torch.get_default_dtype())


def build(spec: NetworkSpec, example: Input, dropout: DropoutFactory) -> nn.Module:
    layout, seed = Layout.of(spec, example), torch.initial_seed()
    layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(layout.widths))
    # From the fit's seed, as the stack engine draws them, so that both start alike.
    weights = initial_weights(layout.widths, seed)
    sizes = [parameter.numel() for parameter in layers.parameters()]
    for parameter, values in zip(layers.parameters(), weights.split(sizes), strict=True):
        parameter.data.copy_(values.view_as(parameter))
    network = nn.Sequential()
    if layout.frequencies:
        frequencies = initial_frequencies(layout.numbers, layout.frequencies, seed)
        network.add_module("embedding", Periodic(frequencies))
    for depth, (name, layer) in enumerate(zip(layer_names(spec.hidden), layers, strict=True)):
        if depth:
            network.add_module(f"activation{depth}", ACTIVATIONS[layout.activation]())
        network.add_module(name, dropout(layer))
    return network
