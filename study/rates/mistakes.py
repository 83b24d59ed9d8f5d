"""Checks for the mistakes in a user's arguments or loop that would otherwise pass in silence."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from study.dropout.base import Dropout
from study.dropout.layers import dropout_layers

_TRIAL_STEPS = 10


def check_at_least(name: str, value: float | None, lowest: float) -> None:
    """Raise an error if an argument that was given is below its lowest value, or is NaN."""
    if value is not None and not value >= lowest:
        raise ValueError(f"{name} must be at least {lowest}, not {value}.")


def check_can_be_reread(heldout: Iterable[Any]) -> None:
    if isinstance(heldout, Iterator):
        raise TypeError("heldout is read many times, so it must be a loader or a list.")


def check_masks_are_drawn(model: nn.Module, layers: Sequence[Dropout]) -> None:
    """Raise an error if one of these layers is to learn its rate, but draws no mask."""
    for layer in layers:
        if layer.masks == "off" and layer.logit.requires_grad:
            name = next(name for name, each in dropout_layers(model).items() if each is layer)
            raise RuntimeError(
                f"The dropout '{name}' is in evaluation mode, as from_pretrained returns a "
                "model, so it draws no mask. Call model.train() first. To keep a part in that "
                "mode, freeze its rates."
            )


def check_loss_has_kl_term(layers: Sequence[Dropout]) -> None:
    """Raise an error if the loss had no KL term, without which every rate would fall to 0."""
    if not any(layer.has_kl_gradient for layer in layers):
        raise ValueError(
            "The paper's objective needs the KL term, and the first step found none. Add "
            "kl_divergence(model, length_scale) / N to the loss before backward(), or give "
            "targets=N, the number of training targets. For the held-out rule, give "
            "heldout=validation_loader."
        )


def check_loss_lacks_kl_term(layers: Sequence[Dropout]) -> None:
    """Raise an error if the loss already had the KL term that is about to be added."""
    if any(layer.has_kl_gradient for layer in layers):
        raise ValueError(
            "The KL term would count twice: the loss holds kl_divergence, and the rates' "
            "optimiser adds it too, as a callback does, or a RateOptimizer with targets=. "
            "Remove kl_divergence from the loss, or use a RateOptimizer without targets=."
        )


class FiniteGradientCheck:
    """A check that at least one of the first held-out steps has a finite gradient."""

    def __init__(self) -> None:
        self._were_finite: list[Tensor] = []

    def note(self, gradients: Tensor) -> None:
        """Note one step. The notes are read only once, since reading waits for a GPU."""
        if len(self._were_finite) == _TRIAL_STEPS:
            return
        self._were_finite.append(gradients.isfinite().any())
        if len(self._were_finite) == _TRIAL_STEPS and not any(self._were_finite):
            raise RuntimeError(
                f"The held-out loss had no finite gradient in any of its first {_TRIAL_STEPS} "
                "steps, so no rate can learn. Look for NaN in heldout, in the outputs and in nll."
            )


class StepOrderCheck:
    """A check that the user's optimiser does not step before the rates' first step.

    In that order the rates would take two steps, and the weights would miss the KL term.
    """

    def __init__(self, logits: Sequence[Tensor]) -> None:
        self._at_backward: dict[Tensor, Tensor] = {}
        learning = (logit for logit in logits if logit.requires_grad)
        self._hooks = [logit.register_post_accumulate_grad_hook(self._note) for logit in learning]

    def finish(self) -> None:
        """Raise an error if a logit has moved since its gradient arrived, and stop watching."""
        while self._hooks:
            self._hooks.pop().remove()
        noted, self._at_backward = self._at_backward, {}
        if any(not torch.equal(logit, value) for logit, value in noted.items()):
            raise RuntimeError(
                "Your optimiser has moved the rates. Call rates.step() after backward() and before "
                "optimiser.step()."
            )

    def _note(self, logit: Tensor) -> None:
        self._at_backward[logit] = logit.detach().clone()
