"""Builds the network that a job calls for."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import nn

from datamodules.stacked import StackDataModule
from study.compiled.mlp import CompiledMlpStack, suits
from study.models import densenet, mlp, single
from study.models.head import Head
from study.models.segnet import SegNet
from study.models.stack import Stack
from study.recipes import Setup
from study.training.machine import choose_device


def layer_names(setup: Setup) -> tuple[str, ...]:
    """The layers that have a dropout rate, from the input to the output."""
    if setup.model == "mlp":
        return mlp.layer_names(setup.settings.model.hidden)
    # The names do not depend on the input's width, so any that is wide enough will do.
    return single.layer_names(_architecture(setup, inputs=3 * setup.settings.backbone.cell**2 + 1))


def build_stack(setup: Setup, data: StackDataModule, rates: Sequence[Sequence[float]]) -> Stack:
    """One network per member of the datamodule, with that member's starting rates."""
    settings = setup.settings
    if setup.model == "mlp":
        return _mlp_stack(setup, data, rates)
    (member,), (own_rates,) = data.members, rates
    return single.SingleStack(
        member,
        _architecture(setup, data.inputs),
        own_rates,
        temperature=settings.temperature,
        per=settings.model.masks,
        mixed=settings.train.precision == "mixed",
    )


def _architecture(setup: Setup, inputs: int) -> single.Architecture:
    width, classes = setup.settings.model.width, len(setup.dataset.facts.classes)
    architectures: dict[str, Callable[..., nn.Module]] = {
        **{name: partial(densenet.DenseNet, shape) for name, shape in densenet.SHAPES.items()},
        "segnet": partial(SegNet, width),
        "pretrained-head": partial(Head, width, setup.settings.backbone.cell),
    }
    return partial(architectures[setup.model], inputs, classes)


def _mlp_stack(setup: Setup, data: StackDataModule, rates: Sequence[Sequence[float]]) -> Stack:
    settings, facts = setup.settings, setup.dataset.facts
    free_outputs = int(facts.task == "regression" and settings.model.noise == "constant")
    widths = [data.inputs, *settings.model.hidden, len(facts.classes) or 2 - free_outputs]
    weights = sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths))
    compiled = settings.train.compiled and suits(weights, choose_device(settings.train.device))
    return (CompiledMlpStack if compiled else mlp.MlpStack)(
        data.members,
        widths=widths,
        rates=torch.tensor(rates, dtype=torch.float64),
        activation=settings.model.activation,
        temperature=settings.temperature,
        free_outputs=free_outputs,
    )
