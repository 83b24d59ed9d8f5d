"""Builds the network that a fit, or a kept model, calls for."""

from collections.abc import Sequence
from pkgutil import resolve_name

import torch

from datamodules.core.descriptions import Input
from datamodules.core.seeding import Member
from study.core.specs import NetworkSpec
from study.dropout.layers import ConcreteDropout, Dropout, FixedDropout, Granularity, Layer
from study.models import MODELS
from study.models.network import Network, seeded
from study.models.user_code import UserDropout, user_network


def build_network(
    spec: NetworkSpec, example: Input, member: Member, rates: Sequence[float] = ()
) -> tuple[Network, list[str]]:
    """At these rates, or else at 0; and why any layers of a user's network have none."""
    settings, code = spec.settings, spec.code

    def dropout(layer: Layer, per: Granularity = settings.model.masks) -> Dropout:
        if code.method:
            return UserDropout(code.method.load(), settings.fixed.p, layer, per)
        if any(rates):
            return ConcreteDropout(layer, temperature=settings.temperature, per=per)
        return FixedDropout(layer, 0.0, per=per)

    with seeded(member.seed_for("weights"), torch.device("cpu")):
        if code.model:  # Its memory format stays, since a `view` in it would fail on another.
            built, skipped = user_network(code.model.load(), spec, example, dropout)
        else:
            build = resolve_name(f"study.models.{MODELS[spec.model].build}")
            built = build(spec, example, dropout).to(memory_format=torch.channels_last)
            skipped = []
    network = Network(built, spec, member)
    for layer, rate in zip(network.layers.values(), rates, strict=False):
        if isinstance(layer, ConcreteDropout):
            layer.logit.data.fill_(torch.tensor(rate, dtype=torch.float64).logit().clamp(min=-1000))
    return network, skipped
