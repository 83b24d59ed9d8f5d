"""Builds the network that a job, or a kept model, calls for."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import nn

from datamodules.base import Input
from datamodules.seeding import Member
from study.compiled.mlp import CompiledMlpStack, suits
from study.dropout.conversion import Choice
from study.dropout.layers import ConcreteDropout, Dropout, FixedDropout, Granularity, Layer
from study.models import densenet, mlp
from study.models.cnn import Cnn
from study.models.head import Head
from study.models.own import OwnDropout, own_network
from study.models.segnet import SegNet
from study.models.single import DropoutFactory, Manner, SingleStack
from study.models.stack import Stack
from study.recipes import Blueprint, Setup
from study.training.machine import choose_device


def layer_names(setup: Setup) -> tuple[str, ...]:
    """The layers that have a dropout rate, from the input to the output."""
    if setup.model == "mlp":
        return mlp.layer_names(setup.settings.model.hidden)
    example = setup.dataset.datamodule([Member(0)], setup.loading()).input
    return single_stack(setup.blueprint, example, Member(0), []).layers


def build_stack(
    blueprint: Blueprint,
    example: Input,
    members: Sequence[Member],
    rates: Sequence[Sequence[float]],
) -> Stack:
    """One network per member, with that member's starting rates."""
    if blueprint.is_plain_mlp:
        return _mlp_stack(blueprint, example, members, rates)
    (member,), (own_rates,) = members, rates
    return single_stack(blueprint, example, member, own_rates)


def single_stack(
    blueprint: Blueprint, example: Input, member: Member, rates: Sequence[float]
) -> SingleStack:
    settings, own = blueprint.settings, blueprint.own

    def dropout(layer: Layer, per: Granularity = settings.model.masks) -> Dropout:
        if own.method:
            return OwnDropout(own.method.load(), settings.fixed.p, layer, per)
        if any(rates):
            return ConcreteDropout(layer, temperature=settings.temperature, per=per)
        return FixedDropout(layer, 0.0, per=per)

    def build() -> nn.Module:
        if not own.model:
            return _architecture(blueprint, example, member, dropout)
        choice = Choice(**dict(settings.convert), per=settings.model.masks)
        network, skipped[:] = own_network(
            own.model.load(), example, blueprint.outputs, choice, own.as_is, dropout
        )
        return network

    skipped: list[str] = []
    manner = Manner(
        task=blueprint.facts.task,
        mixed=settings.train.precision == "mixed" and blueprint.facts.layout == "images",
        channels_last=not own.model,  # A user's `view` would fail on that layout.
        as_is=own.as_is,
    )
    stack = SingleStack(member, build, rates, manner)
    stack.skipped = skipped
    return stack


def _architecture(
    blueprint: Blueprint, example: Input, member: Member, dropout: DropoutFactory
) -> nn.Module:
    settings = blueprint.settings
    if blueprint.model == "mlp":  # From the stack, so that it starts from the same weights.
        rates = [[0.0] * (len(settings.model.hidden) + 1)]
        return _mlp_stack(blueprint, example, [member], rates).as_layers(dropout)
    width = settings.model.width
    architectures: dict[str, Callable[..., nn.Module]] = {
        **{name: partial(densenet.DenseNet, shape) for name, shape in densenet.SHAPES.items()},
        "cnn": partial(Cnn, width),
        "segnet": partial(SegNet, width),
        "pretrained-head": partial(Head, width, settings.backbone.cell),
    }
    return architectures[blueprint.model](example.shape[0], blueprint.outputs, dropout)


def _mlp_stack(
    blueprint: Blueprint,
    example: Input,
    members: Sequence[Member],
    rates: Sequence[Sequence[float]],
) -> mlp.MlpStack:
    settings = blueprint.settings
    widths = [example.shape[0], *settings.model.hidden, blueprint.outputs]
    weights = sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths))
    compiled = settings.train.compiled and suits(weights, choose_device(settings.train.device))
    return (CompiledMlpStack if compiled else mlp.MlpStack)(
        members,
        widths=widths,
        rates=torch.tensor(rates, dtype=torch.float64),
        activation=settings.model.activation,
        temperature=settings.temperature,
        free_outputs=int(blueprint.outputs == 1),
    )
