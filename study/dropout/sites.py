"""Dropout that is learned in place: a learnable rate for a dropout that the network already has."""

from collections.abc import Iterator
from typing import SupportsFloat

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from study.dropout.base import Dropout
from study.dropout.kinds import names_dropout
from study.dropout.live_rate import LiveRate
from study.dropout.operations import drop
from study.dropout.pairing import Pairing
from study.dropout.places import Place
from study.dropout.weights import current_weight

LEAST_START = 0.001
"""The lowest starting rate, since a rate of 0 has no logit."""
_CHILD_PREFIX = "learned_"


class Site(Dropout):
    """A learned rate for a dropout that the network already has.

    It takes the place of a dropout module. Where the network keeps the rate as a number, it becomes
    a child of that number's module, and the number becomes a `LiveRate`.

    Args:
        place: The dropout to take over.
        pairing: The weights that the KL term pairs with it.
        model: The network that the place and the paired weights belong to.
        p: The starting rate, or None for the dropout's own.
        temperature: The temperature of the relaxed masks.
    """

    has_run = False
    _slots: tuple[tuple[nn.Module, str] | None, ...] = ()
    """The parent of each paired layer and its name there, where a user may put another layer."""
    _hook: RemovableHandle | None = None

    def __init__(
        self, place: Place, pairing: Pairing, model: nn.Module, p: float | None, temperature: float
    ) -> None:
        super().__init__()
        self.place, self.pairing, self.own_rate = place, pairing, place.rate
        paths = {module: path for path, module in model.named_modules()}
        names = [f"{paths[module]}.{name}".lstrip(".") for module, name in pairing.weights]
        self.pairs = ", ".join(names)
        self._slots = tuple(_slot(model, paths[module]) for module, _ in pairing.weights)
        self.features, self.training = pairing.features, place.holder.training
        vars(self)["switch"] = place.reader if place.needs_training_mode else None
        beside = next((weight for weight, _ in self.paired_weights()), torch.zeros(()))
        self._make_learnable(max(place.rate, LEAST_START) if p is None else p, temperature, beside)

    @property
    def p(self) -> SupportsFloat:
        """The current rate, as a `LiveRate` if other code passes it to a dropout function."""
        return LiveRate(self) if self.place.reader is not None else self.rate

    @property
    def as_number(self) -> float:
        """The value that the network's own code gets if it computes with this rate.

        A number with a vague name, such as `rate`, keeps its value until a dropout has taken it.
        """
        is_certain = self.has_run or self.place.form or names_dropout(self.place.attribute)
        return self.rate if is_certain else self.own_rate

    def forward(self, x: Tensor) -> Tensor:
        self.note_pass()
        if self.masks == "off":
            return x
        assert self.place.form
        self.has_run = True
        return drop(self, x, *self.place.form)

    def paired_weights(self) -> Iterator[tuple[Tensor, Tensor | None]]:
        self._follow_replaced_layers()
        for number, (module, name) in enumerate(self.pairing.weights):
            weight = current_weight(module, name)
            yield weight, self.prior_mean(number, weight)

    def _follow_replaced_layers(self) -> None:
        """Pair the rate with any layer that has replaced its own, such as a new head."""
        for number, slot in enumerate(self._slots):
            paired, name = self.pairing.weights[number]
            present = getattr(*slot, None) if slot else None
            if present is None or present is paired or paired in present.modules():
                continue
            layers = (module for module in present.modules() if _has_matrix(module, name))
            if (layer := next(layers, None)) is not None:
                self.pairing.weights[number] = layer, name
                if hasattr(self, f"centre{number}"):
                    self.centre_on(number, current_weight(layer, name))

    def rate_name(self, path: str) -> str:
        if self.place.form:
            return path
        return path.replace(_CHILD_PREFIX + self.place.attribute, self.place.attribute)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, features={self.features}, weights={self.pairs or None}"

    def install(self) -> dict[nn.Module, nn.Module]:
        """Take over the dropout, and return the replacement that the caller must make, if any."""
        if self.place.reader is not None:  # In evaluation mode it may never pass the rate on.
            self._hook = self.place.reader.register_forward_pre_hook(self.note_pass)
        holder, attribute = self.place.holder, self.place.attribute
        if self.place.form:
            return {holder: self}
        holder.add_module(_CHILD_PREFIX + attribute, self)
        setattr(holder, attribute, self.p)
        return {}

    def remove(self, rate: float) -> dict[nn.Module, nn.Module]:
        """Undo `install`, leaving the network's dropout at this rate. Return any replacement."""
        holder, attribute = self.place.holder, self.place.attribute
        setattr(holder, attribute, rate)
        if self._hook is not None:
            self._hook.remove()
        if self.place.form:
            return {self: holder.train(self.training)}
        delattr(holder, _CHILD_PREFIX + attribute)
        return {}


def _has_matrix(module: nn.Module, name: str) -> bool:
    return getattr(getattr(module, name, None), "ndim", 0) > 1


def _slot(model: nn.Module, path: str) -> tuple[nn.Module, str] | None:
    """Return the parent of the module at this path and its name there, or None for the model."""
    parent, _, name = path.rpartition(".")
    return (model.get_submodule(parent), name) if path else None
