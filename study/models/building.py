"""Builds the network for a training, or for a saved model to load its weights into."""

from collections.abc import Sequence
from itertools import count
from pkgutil import resolve_name

import torch

from datamodules.core.descriptions import Input
from datamodules.core.seeding import Member
from study.core.specs import NetworkSpec
from study.dropout.kl import centre_prior
from study.dropout.layers import ConcreteDropout, FixedDropout, Granularity, Layer, Wrapper
from study.dropout.sites import Site
from study.models import MODELS
from study.models.network import Network
from study.models.pretrained import FineTuned
from study.models.randomness import all_seeded
from study.models.statistics import with_batch_statistics
from study.models.user_code import UserDropout, converted, user_network


def build_network(
    spec: NetworkSpec,
    example: Input,
    member: Member,
    rates: Sequence[float] = (),
    blank: bool = False,
) -> tuple[Network, list[str]]:
    """Build the network that `spec` describes, with dropout at these rates.

    Args:
        spec: The model and its settings.
        example: The shape and kind of one input.
        member: The seed and replica, which determine the initial weights and the masks.
        rates: One rate for each of the network's `layers`. By default all are 0.
        blank: Whether to skip reading pretrained weights, since others will be loaded.

    Returns:
        The network, and the reasons why any layers of a user's network got no dropout.
    """
    try:
        return _build_network(spec, example, member, rates, blank)
    finally:  # Afterwards, since the code may download its files. A change also explains a failure.
        spec.code.check_dependencies()


def _build_network(
    spec: NetworkSpec, example: Input, member: Member, rates: Sequence[float], blank: bool
) -> tuple[Network, list[str]]:
    settings, code = spec.settings, spec.code
    with all_seeded(0):  # What a file draws on import must be the same in every process.
        for part in filter(None, (code.model, code.method)):
            part.load()
    given_rate, numbers = settings.fixed.p, count()
    if code.method_is_searched and rates:
        given_rate = rates[0]
    is_layerwise = code.method_is_searched and len(set(rates)) > 1
    own_rates = _by_number(spec, example, member, rates) if is_layerwise else {}

    def dropout(layer: Layer, per: Granularity = settings.model.masks) -> Wrapper:
        if code.method:
            number = next(numbers)
            rate = own_rates.get(number, given_rate)
            return UserDropout(code.method.load(), rate, layer, per, number)
        if (any(rates) or code.rule) and not code.as_is:
            return ConcreteDropout(layer, temperature=settings.temperature, per=per)
        return FixedDropout(layer, 0.0, per=per)

    skipped: list[str] = []
    with all_seeded(member.seed_for("weights")):
        if code.pretrained:
            tuned = FineTuned(code.pretrained, spec.outputs, blank)
            built, skipped = converted(tuned, spec, example, dropout)
            centre_prior(built, [p for p in built.parameters() if p not in tuned.loaded])
        elif code.model:  # Its memory format stays, since a `view` in it would fail on another.
            own = user_network(code.model, spec, example)
            built, skipped = converted(own, spec, example, dropout)
        else:
            build = resolve_name(f"study.models.{MODELS[spec.model].build}")
            built = build(spec, example, dropout).to(memory_format=torch.channels_last)
            if settings.model.statistics == "batch" and spec.info.task == "segmentation":
                built = with_batch_statistics(built)
    network = Network(built, spec, member)
    if code.method_is_searched:  # Saved with the weights, since loading them needs the same layers.
        given = torch.tensor(rates if is_layerwise else given_rate, dtype=torch.float64)
        network.register_buffer("given_rate", given)
    start_rates = rates or [0.0] * len(network.layers)
    for layer, rate in zip(network.layers.values(), start_rates, strict=False):
        if isinstance(layer, Site) and code.as_is:
            rate, layer.training_masks = layer.own_rate, "bernoulli"
        if isinstance(layer, ConcreteDropout | Site):
            layer.logit.data.fill_(torch.tensor(rate, dtype=torch.float64).logit().clamp(min=-1000))
    return network, skipped


def _by_number(
    spec: NetworkSpec, example: Input, member: Member, rates: Sequence[float]
) -> dict[int, float]:
    """Return the rates of a user's dropout layers by the order in which those are made.

    Each needs its rate when it is made, but only a finished network shows which rate is whose.
    """
    layers = _build_network(spec, example, member, (), blank=True)[0].layers.values()
    pairs = zip(layers, rates, strict=True)
    return {layer.number: rate for layer, rate in pairs if isinstance(layer, UserDropout)}
