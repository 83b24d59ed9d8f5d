"""Builds the network that a job, or a kept model, calls for."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import nn

from datamodules.core.dataset import Input
from datamodules.core.seeding import Member
from study.core.specs import NetworkSpec, Setup
from study.dropout.conversion import Choice
from study.dropout.layers import ConcreteDropout, Dropout, FixedDropout, Granularity, Layer
from study.engines.stack import network
from study.engines.stack.compiled import CompiledMlpStack, suits
from study.models import densenet
from study.models.cnn import Cnn
from study.models.head import Head
from study.models.network import DropoutFactory, Manner, SingleStack
from study.models.segnet import SegNet
from study.models.stack import Stack
from study.models.user_code import UserDropout, own_network
from study.training.machine import choose_device


def layer_names(setup: Setup) -> tuple[str, ...]:
    """The layers that have a dropout rate, from the input to the output."""
    if setup.model == "mlp":
        return network.layer_names(setup.settings.model.hidden)
    example = setup.dataset.datamodule([Member(0)], setup.loading()).input
    return single_stack(setup.spec, example, Member(0), []).layers


def build_stack(
    spec: NetworkSpec,
    example: Input,
    members: Sequence[Member],
    rates: Sequence[Sequence[float]],
) -> Stack:
    """One network per member, with that member's starting rates."""
    if spec.is_plain_mlp:
        return _mlp_stack(spec, example, members, rates)
    (member,), (own_rates,) = members, rates
    return single_stack(spec, example, member, own_rates)


def single_stack(
    spec: NetworkSpec, example: Input, member: Member, rates: Sequence[float]
) -> SingleStack:
    settings, own = spec.settings, spec.own

    def dropout(layer: Layer, per: Granularity = settings.model.masks) -> Dropout:
        if own.method:
            return UserDropout(own.method.load(), settings.fixed.p, layer, per)
        if any(rates):
            return ConcreteDropout(layer, temperature=settings.temperature, per=per)
        return FixedDropout(layer, 0.0, per=per)

    def build() -> nn.Module:
        if not own.model:
            return _architecture(spec, example, member, dropout)
        choice = Choice(**dict(settings.convert), per=settings.model.masks)
        network, skipped[:] = own_network(
            own.model.load(), example, spec.outputs, choice, own.as_is, dropout
        )
        return network

    skipped: list[str] = []
    manner = Manner(
        task=spec.info.task,
        mixed=settings.train.precision == "mixed" and spec.info.layout == "images",
        channels_last=not own.model,  # A user's `view` would fail on that layout.
        as_is=own.as_is,
    )
    stack = SingleStack(member, build, rates, manner)
    stack.skipped = skipped
    return stack


def _architecture(
    spec: NetworkSpec, example: Input, member: Member, dropout: DropoutFactory
) -> nn.Module:
    settings = spec.settings
    if spec.model == "mlp":  # From the stack, so that it starts from the same weights.
        rates = [[0.0] * (len(settings.model.hidden) + 1)]
        return _mlp_stack(spec, example, [member], rates).as_layers(dropout)
    width = settings.model.width
    architectures: dict[str, Callable[..., nn.Module]] = {
        **{name: partial(densenet.DenseNet, shape) for name, shape in densenet.SHAPES.items()},
        "cnn": partial(Cnn, width),
        "segnet": partial(SegNet, width),
        "pretrained-head": partial(Head, width, settings.backbone.cell),
    }
    return architectures[spec.model](example.shape[0], spec.outputs, dropout)


def _mlp_stack(
    spec: NetworkSpec,
    example: Input,
    members: Sequence[Member],
    rates: Sequence[Sequence[float]],
) -> network.MlpStack:
    settings = spec.settings
    widths = [example.shape[0], *settings.model.hidden, spec.outputs]
    weights = sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths))
    compiled = settings.train.compiled and suits(weights, choose_device(settings.train.device))
    return (CompiledMlpStack if compiled else network.MlpStack)(
        members,
        widths=widths,
        rates=torch.tensor(rates, dtype=torch.float64),
        activation=settings.model.activation,
        temperature=settings.temperature,
        free_outputs=int(spec.outputs == 1),
    )
