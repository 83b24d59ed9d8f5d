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
    """Name each layer, and so its rate, after what it drops: the input, or hidden units."""
    return ("input", *(f"hidden{depth + 1}" for depth in range(len(hidden))))


class Layout(NamedTuple):
    """The sizes of an MLP, from which both engines build it."""

    inputs: int
    numbers: int
    """How many of the first inputs are numbers, which get a periodic embedding."""
    frequencies: int
    """The number of frequencies for each of those numbers."""
    widths: list[int]
    """The widths from the embedded input to the outputs."""
    free_outputs: tuple[str, ...]
    """The learned outputs that do not depend on the input, among `constant` (noise) and `dof`."""
    activation: str

    @classmethod
    def of(cls, spec: NetworkSpec, example: Input) -> Self:
        """Return the layout that these settings give for this input."""
        options, inputs, numbers = spec.settings.model, example.shape[0], example.numbers
        frequencies = int(options.frequencies) if numbers else 0
        widths = [inputs + 2 * numbers * frequencies, *spec.hidden, spec.outputs]
        free_outputs = []
        if spec.outputs == 1:
            free_outputs.append("constant")
        if spec.likelihood == "student-t":
            free_outputs.append("dof")
        return cls(inputs, numbers, frequencies, widths, tuple(free_outputs), options.activation)

    @property
    def hidden(self) -> list[int]:
        return self.widths[1:-1]


def initial_weights(widths: Sequence[int], seed: int) -> Tensor:
    """Draw each layer's weights and then its biases, within 1 / sqrt(fan_in) as torch does."""
    sizes = [(fan_in + 1) * fan_out for fan_in, fan_out in pairwise(widths)]
    bounds = np.repeat([fan_in**-0.5 for fan_in in widths[:-1]], sizes)
    uniform = np.random.default_rng(seed).uniform(-1, 1, sum(sizes))
    return torch.from_numpy(uniform * bounds).to(torch.get_default_dtype())


def build(spec: NetworkSpec, example: Input, dropout: DropoutFactory) -> nn.Module:
    """Build the MLP as ordinary modules, for the Lightning engine."""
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
