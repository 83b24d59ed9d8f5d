"""A network's own dropout, made learnable where it stands."""

from collections.abc import Iterator
from typing import SupportsFloat

import torch
from torch import Tensor, nn

from study.dropout.layers import Dropout
from study.dropout.live_rate import LiveRate
from study.dropout.operations import drop
from study.dropout.pairing import Pairing
from study.dropout.places import Place

LEAST_START = 0.001
"""A rate of 0 has no logit."""
_CHILD = "learned_"


class Site(Dropout):
    """It replaces a dropout module. Beside a number, it is a new child of the number's module."""

    has_run = False

    def __init__(
        self, place: Place, pairing: Pairing, pairs: str, p: float | None, temperature: float
    ) -> None:
        super().__init__()
        self.place, self.pairing, self.pairs, self.own_rate = place, pairing, pairs, place.rate
        self.features, self.training = pairing.features, place.holder.training
        vars(self)["switch"] = place.reader
        beside = next((weight for weight, _ in self.paired_weights()), torch.zeros(()))
        self._learn(max(place.rate, LEAST_START) if p is None else p, temperature, beside)

    @property
    def p(self) -> SupportsFloat:
        return LiveRate(self) if self.switch is not None else self.rate

    def forward(self, x: Tensor) -> Tensor:
        if self.masks == "off":
            return x
        assert self.place.form
        self.has_run = True
        return drop(self, x, *self.place.form)

    def paired_weights(self) -> Iterator[tuple[Tensor, Tensor | None]]:
        for number, (module, name) in enumerate(self.pairing.weights):
            yield getattr(module, name), self._buffers.get(f"centre{number}")

    def rate_name(self, path: str) -> str:
        return (
            path
            if self.place.form
            else path.replace(_CHILD + self.place.attribute, self.place.attribute)
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, K={self.features}, weights={self.pairs or None}"

    def install(self) -> dict[nn.Module, nn.Module]:
        """Returns the module that the caller must replace, if there is one."""
        holder, attribute = self.place.holder, self.place.attribute
        if self.place.form:
            return {holder: self}
        holder.add_module(_CHILD + attribute, self)
        setattr(holder, attribute, self.p)
        return {}

    def remove(self, rate: float) -> dict[nn.Module, nn.Module]:
        """Undoes `install`, and leaves the network's own dropout at this rate."""
        holder, attribute = self.place.holder, self.place.attribute
        setattr(holder, attribute, rate)
        if self.place.form:
            return {self: holder.train(self.training)}
        delattr(holder, _CHILD + attribute)
        return {}
