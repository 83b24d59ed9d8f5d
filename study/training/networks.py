"""Builds the network that a dataset and the settings call for."""

from collections.abc import Sequence
from itertools import pairwise

import torch

from datamodules.base import Facts
from datamodules.seeding import Member
from study.compiled.mlp import CompiledMlpStack, suits
from study.config.schema import Settings
from study.models import mlp
from study.models.stack import Stack


def layer_names(settings: Settings, facts: Facts) -> tuple[str, ...]:
    """The layers that have a dropout rate, from the input to the output."""
    return mlp.layer_names(settings.model.hidden)


def build_stack(
    settings: Settings,
    facts: Facts,
    members: Sequence[Member],
    rates: Sequence[Sequence[float]],
    device: torch.device,
) -> Stack:
    """One network per member, with that member's starting rates."""
    model = settings.model
    free_outputs = int(facts.task == "regression" and model.noise == "constant")
    outputs = len(facts.classes) or 2 - free_outputs
    widths = [facts.inputs, *model.hidden, outputs]
    weights = sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths))
    use_compiled = settings.train.compiled and suits(weights, device)
    return (CompiledMlpStack if use_compiled else mlp.MlpStack)(
        members,
        widths=widths,
        rates=torch.tensor(rates, dtype=torch.float64),
        activation=model.activation,
        temperature=settings.temperature,
        free_outputs=free_outputs,
    )
