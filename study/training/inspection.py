"""Tries a user's network or method on one batch, so that a fault shows before any training."""

from typing import Any

import torch

from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from datamodules.core.user_code import blamed
from study.core.specs import Setup
from study.dropout.sampling import evaluating
from study.models.user_code import example_batch
from study.tasks import task_for
from study.training.networks import single_stack

_ROWS = 3


def inspect(setup: Setup) -> list[str]:
    """Raises an InputError, or returns what the user should know."""
    spec, own = setup.spec, setup.own
    small = setup.dataset.sample(2)
    small.prepare(setup.loading())
    data = small.datamodule([Member(0)], setup.loading())
    x, y = example_batch(data.input, _ROWS)[None], next(data.test_dataloader())[1]
    y = torch.zeros((1, _ROWS, *y.shape[2:]), dtype=y.dtype)
    culprit = " with ".join(str(code) for code in (own.model, own.method) if code)
    with blamed(f"{culprit}, on a batch of shape {tuple(x.shape[1:])},"):
        stack = single_stack(spec, data.input, Member(0), [])
        with evaluating(stack):
            _check_output(stack.network(x[0]), y[0], setup, culprit)
            stack(x, "bernoulli")
        nll = task_for(spec.info).nll(stack(x, "bernoulli"), y.flatten(1))
        (nll + stack.kl(setup.settings.length_scale)).sum().backward()
        random = not torch.equal(stack(x, "off"), stack(x, "off"))
    if own.method or own.as_is:
        return []
    notes = [f"Dropout goes on {len(stack.layers)} layers."]
    notes += [f"Skipped {reason}." for reason in stack.skipped]
    if random:
        notes.append(
            "Some noise of its own stays under every method, such as F.dropout or the dropout "
            "before a layer that is left out."
        )
    return notes


def _check_output(output: object, y: torch.Tensor, setup: Setup, culprit: str) -> None:
    outputs, task = setup.spec.outputs, setup.dataset.info.task
    allowed = [(len(y), outputs, *y.shape[1:])]
    if outputs <= 2:  # A mean without its noise, or one logit for two classes.
        allowed += [(len(y), 1, *y.shape[1:]), tuple(y.shape)]
    found = tuple(output.shape) if isinstance(output, torch.Tensor) else type(output).__name__
    if found not in allowed:
        raise InputError(f"{culprit} returns {found}, but this {task} needs {allowed[0]}.")
    step: Any = getattr(output, "grad_fn", None)
    while type(step).__name__.startswith(("Squeeze", "Transforms")):
        step = step.next_functions[0][0]
    if task != "regression" and type(step).__name__.startswith(("Softmax", "Sigmoid")):
        raise InputError(f"{culprit} returns probabilities. It should return their logits.")
