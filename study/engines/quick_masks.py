"""Bernoulli masks for evaluation, in fewer operations and from fewer random bits."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from study.dropout.base import MaskRequest
from study.dropout.layers import dropout_layers
from study.dropout.maths import inverse_keep, widened
from study.dropout.modes import masks_from
from study.dropout.rows import shaped

_LEVELS = 2**16
_LEAST_ELEMENTS = 2**13
"""The least mask size for NumPy's generator, whose setup takes longer than it saves below that."""


class QuickMasks:
    """A source of masks at a network's present rates, which it reads from the device only once."""

    def __init__(self, network: nn.Module) -> None:
        layers = list(dropout_layers(network).values())
        logits = torch.zeros(0)
        if layers:
            logits = widened(torch.stack([layer.logit.detach() for layer in layers])).cpu()
        self._rates = dict(zip(layers, logits.double().sigmoid().tolist(), strict=True))
        self._scales = dict(zip(layers, inverse_keep(logits).tolist(), strict=True))

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Make the network's layers take their masks from here for a while."""
        known_rates = {layer: layer.known_rate for layer in self._rates}
        for layer, rate in self._rates.items():
            vars(layer)["known_rate"] = rate
        try:
            with masks_from(self.draw, self._rates):
                yield
        finally:
            for layer, rate in known_rates.items():
                vars(layer)["known_rate"] = rate

    def draw(self, request: MaskRequest) -> Tensor:
        """Return a mask of mean 1. Torch's generator for the layer's device determines it."""
        layer, shape, dtype = request.layer, request.shape, request.dtype
        rate, device, elements = self._rates[layer], layer.logit.device, math.prod(shape)
        if not math.isfinite(rate):  # A training has diverged.
            return torch.full((), math.nan, dtype=dtype, device=device)
        if device == torch.device("cpu") and elements >= _LEAST_ELEMENTS:
            mask = _scaled(_kept_by_16_bits(elements, rate), self._scales[layer], dtype)
        else:
            kept = torch.empty(elements, dtype=dtype, device=device).bernoulli_(1 - rate)
            mask = kept.mul_(self._scales[layer])
        return shaped(mask, shape, request.channels_last)


def _scaled(kept: Tensor, scale: float, dtype: torch.dtype) -> Tensor:
    """Turn 16-bit ones and zeros into this scale and zero, in a type of floats."""
    if dtype.itemsize != kept.itemsize:
        return kept.to(dtype).mul_(scale)
    # Converting to bfloat16 is slow. Multiplying by the scale's bits gives the same, in place.
    return kept.mul_(torch.tensor(scale, dtype=dtype).view(kept.dtype)).view(dtype)


def _kept_by_16_bits(elements: int, rate: float) -> Tensor:
    """Return ones, with zeros at this rate. NumPy draws the bits, since torch is slow at it.

    The rate is rounded at random to a multiple of 1 / 65,536, so that it is right on average.
    """
    seed = int(torch.randint(2**62, ()))
    generator = np.random.Generator(np.random.SFC64(seed))
    dropped_levels = min(int(rate * _LEVELS + generator.random()), _LEVELS - 1)
    words = generator.bit_generator.random_raw(math.ceil(elements / 4))
    levels = torch.from_numpy(words.view(np.int16)[:elements])
    return levels.ge_(dropped_levels - _LEVELS // 2)
