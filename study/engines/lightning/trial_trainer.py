"""Asks a user's LightningModule what it expects, by running a copy under a real Trainer."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from itertools import repeat
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

from datamodules.core.datamodule import Batch, Batches
from study.dropout.copying import copy_model
from study.engines.lightning.trainer import fit_interruptibly, quiet_trainer

TargetForm = Callable[[Tensor], Tensor]
"""A function that gives targets the shape and the type that a `training_step` expects."""

_FORMS: tuple[TargetForm, ...] = (
    lambda y: y,
    lambda y: y[:, None],
    lambda y: y.to(torch.get_default_dtype()),
    lambda y: y[:, None].to(torch.get_default_dtype()),
)


def trial_trainer(**options: Any) -> AbstractContextManager[Trainer]:
    """Give the Trainer for a trial of a user's module, which always runs on the CPU."""
    return quiet_trainer("cpu", **options)


def target_form(module: nn.Module, batch: Batch, epochs: int, batches: int) -> TargetForm:
    """Find out whether the module wants its targets flat or as a column, and classes as floats.

    In the wrong shape a loss either fails or broadcasts. One that broadcasts compares each output
    with every target, so the order of the targets does not change it.

    Args:
        module: The user's LightningModule, which is left as it is.
        batch: One training batch.
        epochs: The number of epochs of the real training, by which a scheduler may be sized.
        batches: The number of batches in an epoch of the real training.
    """
    x, y = batch[0].cpu().contiguous(), batch[1].cpu()
    if y.is_floating_point():  # The real targets may all be equal, and then have no order.
        y = torch.linspace(-1, 1, y.numel(), dtype=y.dtype).view_as(y)
    spare = _spare_copy(module)

    def loss(targets: Tensor) -> Tensor:
        return _first_losses(spare, Batches(lambda: repeat((x, targets)), batches), epochs)

    working, errors = [], []
    for form in _FORMS:
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                first = loss(form(y))
                others = (loss(form(order)) for order in (y.roll(1, 0), y.flip(0)))
                if not all(torch.allclose(first, other, rtol=1e-5, atol=0) for other in others):
                    return form
        except Exception as error:
            errors.append(error)
            continue
        # If all rows have one output, only torch's own warning shows that a loss broadcasts.
        if not any("broadcasting" in str(warning.message) for warning in caught):
            working.append(form)
    if working:
        return working[0]
    if errors and y.is_floating_point():
        problem = "The shape of the targets is unknown, since a trial of training_step failed"
        raise ValueError(f"{problem}: {errors[0]!r}") from errors[0]
    return _FORMS[0]  # Classes in the wrong shape fail by themselves, in the real training.


def _spare_copy(module: nn.Module) -> LightningModule:
    spare: Any = copy_model(module).cpu()
    spare.configure_callbacks = list
    generator = torch.Generator().manual_seed(0)
    for weight in spare.parameters():
        if weight.ndim > 1 and not weight.any():  # A head of zeros gives all rows one output.
            weight.data.normal_(std=0.1, generator=generator)
    return spare  # type: ignore[no-any-return]


def _first_losses(module: LightningModule, loader: Batches, epochs: int) -> Tensor:
    """Return the losses that the module's first step passes backward."""
    step = _OneStep()
    with (
        torch.random.fork_rng([]),
        trial_trainer(max_epochs=epochs, callbacks=[step]) as trainer,
        suppress(_StepEnded),
    ):
        torch.default_generator.manual_seed(0)
        fit_interruptibly(trainer, module.eval(), loader)
    return torch.stack(step.losses)


class _StepEnded(Exception):
    """The signal that ends a trial before the module's hooks for the end of an epoch can run."""


class _OneStep(Callback):
    """A callback that notes the first step's losses, leaves the weights alone, and then stops."""

    def __init__(self) -> None:
        self.losses: list[Tensor] = []

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Tensor) -> None:
        self.losses.append(loss.detach().double().sum())

    def on_after_backward(self, trainer: Trainer, module: LightningModule) -> None:
        for weight in module.parameters():
            weight.grad = None  # An optimiser skips a weight without a gradient.

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        raise _StepEnded
