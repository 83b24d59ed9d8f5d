"""The default held-out loss, for the usual kinds of outputs and targets."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from itertools import islice
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, nll_loss

from study.dropout.calling import tensors
from study.rates.batches import IGNORED, VOID, is_soft_labels, targets_of

Kind = Literal["soft labels", "binary", "numbers"]
"""What targets of floats are."""

_MOST_BATCHES = 1_000  # That are read to tell labels from numbers.
_VARIANCE_FLOOR = 1e-6
_GIVE_YOUR_OWN = "Give nll=, a function of the stacked samples and the targets."


class DefaultLoss:
    """The NLL of several samples' combined prediction, for a model and its held-out `batches`."""

    def __init__(self, model: nn.Module, batches: Iterable[Any]) -> None:
        self._model, self._batches = model, batches

    def __call__(self, samples: Any, batch: Any) -> Tensor:
        y = targets_of(batch)
        if y is None:
            raise ValueError(
                "heldout needs targets: as a tuple's last part, or in a dict as labels, label, "
                f"targets, target or y. Or else: {_GIVE_YOUR_OWN}"
            )
        if not (isinstance(samples, Tensor) and isinstance(y, Tensor)):
            raise ValueError(f"The outputs or targets are not one tensor. {_GIVE_YOUR_OWN}")
        if self._has_classes_last(samples.shape[1:], y):
            samples = samples.movedim(-1, 2)
            if y.ndim == 2 and self._predicts_next_token(batch, y):
                samples, y = samples[..., :-1], y[:, 1:]
        return combined_nll(samples, y, lambda: self._kind)

    @cached_property
    def _kind(self) -> Kind:
        """Judged from many batches, since one batch of numbers may hold only 0 and 1."""
        return kind_of(map(targets_of, islice(self._batches, _MOST_BATCHES)))

    @cached_property
    def _transformer(self) -> Any:
        """The outermost model of transformers' in the model, if there is one."""
        return next((each for each in self._model.modules() if hasattr(each, "can_generate")), None)

    def _has_classes_last(self, shape: torch.Size, y: Tensor) -> bool:
        """Tokens have. Where the shapes allow both, torch has them second and transformers last."""
        if y.ndim < 2 or y.is_floating_point() or shape[:-1] != y.shape:
            return False
        return shape[2:] != y.shape[1:] or (self._transformer is not None and y.ndim == 2)

    def _predicts_next_token(self, batch: Any, y: Tensor) -> bool:
        """A causal language model is given its inputs as its labels, and shifts them itself."""
        if (model := self._transformer) is not None and isinstance(batch, Mapping):
            return bool(model.can_generate() and not model.config.is_encoder_decoder)
        ids = batch.get("input_ids") if isinstance(batch, Mapping) else tensors(batch)[0]
        if ids is None or ids.shape != y.shape:
            return False
        return bool(((ids == y) | (y == IGNORED)).all())


def kind_of(batches: Iterable[Tensor]) -> Kind:
    is_soft = is_binary = True
    for y in batches:
        is_soft = is_soft and is_soft_labels(y)
        is_binary = is_binary and bool(((y == 0) | (y == 1)).all())
        if not (is_soft or is_binary):
            return "numbers"
    return "soft labels" if is_soft else "binary"


def combined_nll(samples: Tensor, y: Tensor, kind: Callable[[], Kind] | None = None) -> Tensor:
    """Return the NLL of the combined prediction of samples shaped (samples, rows, outputs, ...).

    Class indices take logits, with -100 for no label, or 255 in a mask. So do one-hot targets, and
    those that are all 0 or 1. Other floats take a mean and a log variance, or means alone, whose
    noise is then what their spread leaves of the error.
    """
    samples = samples.to(torch.promote_types(samples.dtype, torch.float32))
    kind = kind or (lambda: kind_of([y]))
    if samples[0].numel() == y.numel():
        return _elementwise(samples.reshape(len(samples), *y.shape), y, kind())

    shapes = f"Outputs {tuple(samples.shape[1:])} with targets {tuple(y.shape)}"
    if samples.ndim < 3 or samples[0].numel() != y.numel() * samples.shape[2]:
        raise ValueError(f"{shapes} fit no default loss. {_GIVE_YOUR_OWN}")
    outputs, targets = samples.movedim(2, -1).flatten(1, -2), y.flatten()
    if not y.is_floating_point():
        targets = targets.long()
        if y.ndim > 1 and outputs.shape[2] <= VOID:
            targets = targets.masked_fill(targets == VOID, IGNORED)
        return _categorical(outputs, targets)
    if outputs.shape[2] != 2 or kind() == "binary":
        raise ValueError(
            f"{shapes} of floats may be logits with their classes, or means with log variances. "
            f"Make classes integers, or else: {_GIVE_YOUR_OWN}"
        )
    means, variances = outputs[..., 0], outputs[..., 1].clamp(max=30).exp() + _VARIANCE_FLOOR
    return _gaussian(means.mean(0), variances.mean(0) + means.var(0, correction=0), targets)


def _categorical(logits: Tensor, classes: Tensor) -> Tensor:
    """Take logits shaped (samples, points, classes). Without a label in the batch, return 0."""
    log_mean = logits.log_softmax(2).logsumexp(0) - math.log(len(logits))
    total = nll_loss(log_mean, classes, ignore_index=IGNORED, reduction="sum")
    return total / (classes != IGNORED).sum().clamp(min=1)


def _gaussian(mean: Tensor, variance: Tensor, y: Tensor) -> Tensor:
    return 0.5 * ((y - mean).square() / variance + (2 * math.pi * variance).log()).mean()


def _elementwise(outputs: Tensor, y: Tensor, kind: Kind) -> Tensor:
    log_count = math.log(len(outputs))
    if kind == "soft labels":
        return (y * (log_count - outputs.log_softmax(2).logsumexp(0))).sum(1).mean()
    if kind == "binary":
        return log_count - logsigmoid(outputs * (2.0 * y - 1)).logsumexp(0).mean()
    mean, spread = outputs.mean(0), outputs.var(0, correction=0)
    error = (y - mean).square().mean().detach()
    noise = (error - spread.mean().detach()).clamp(min=0.1 * error + 1e-12)
    return _gaussian(mean, spread + noise, y)
