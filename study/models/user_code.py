"""A user's own network and dropout method, behind the interfaces that training uses."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from datamodules.core.descriptions import Input
from study.core.specs import NetworkSpec
from study.dropout.conversion import Choice, rewire
from study.dropout.layers import Dropout, FixedDropout, Granularity, Layer


def example_batch(example: Input, rows: int = 2) -> Tensor:
    shape = (rows, *example.shape)
    if example.integer:
        return torch.zeros(shape, dtype=torch.int64)
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def user_network(
    build: Callable[[int, int], Any],
    spec: NetworkSpec,
    example: Input,
    dropout: Callable[..., Dropout],
) -> tuple[nn.Module, list[str]]:
    """The converted network, and why layers were skipped.

    As it is, it gets the same wrappers at a rate of 0, and so the same weight penalty.
    """
    network = build(example.shape[0], spec.outputs)
    if not isinstance(network, nn.Module):
        raise TypeError(f"it should return an nn.Module, not {type(network).__name__}")
    if isinstance(network, Layer):  # A rate is named after its layer, so that needs a name.
        network = nn.Sequential(network)
    choice = Choice(**dict(spec.settings.convert), per=spec.settings.model.masks)
    return rewire(network, dropout, choice, example_batch(example), spec.code.as_is)


def switch_user_dropout(network: nn.Module, sampling: bool, training: bool) -> None:
    """Sampling is training mode for all but normalisation, which also reaches F.dropout."""
    for module in network.modules():
        module.training = training if isinstance(module, _NormBase) else sampling


class UserDropout(FixedDropout):
    """Holds a user's `Method(layer, p)`, which docs/own.md describes."""

    def __init__(
        self, method: Callable[..., Any], p: float, layer: Layer, per: Granularity
    ) -> None:
        super().__init__(layer, p, per=per)
        self.own = method(layer, p)  # Kept models' tensors go by this name.
        if not isinstance(self.own, nn.Module):
            raise TypeError(f"it should be an nn.Module, not {type(self.own).__name__}")

    @property
    def p(self) -> float:
        return torch.as_tensor(getattr(self.own, "p", super().p), dtype=torch.float64).item()

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        sampling = self.masks != "off"
        self.own.train(sampling)
        predicting = sampling and not self.training
        call = getattr(self.own, "predict", self.own) if predicting else self.own
        output: Tensor = call(x, *args, **kwargs)
        return output

    def penalty(self, length_scale: float) -> Tensor:
        """By default that of `fixed` at the same rate, without the constant entropy."""
        if hasattr(self.own, "penalty"):
            return torch.as_tensor(self.own.penalty(length_scale)).sum()
        return length_scale**2 / (2 * (1 - self.p)) * self.layer.weight.square().sum()
