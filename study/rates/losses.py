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
from study.dropout.maths import widened
from study.rates.batches import IGNORED, VOID, is_soft_labels, targets_of

Kind = Literal["soft labels", "binary", "numbers"]
"""The kinds of targets that floats can hold."""

_MOST_BATCHES = 1_000
"""The most batches that are read to tell labels from numbers."""
_VARIANCE_FLOOR = 1e-6
_LEAST_PROBABILITY = 1e-7
_RESHAPES = ("Squeeze", "Unsqueeze", "View", "Reshape", "Select", "Transpose", "Permute", "ToCopy")
"""The operations that may follow a final softmax or sigmoid, by their names in autograd."""
_PROBLEM_TYPES: dict[str, Kind] = {"multi_label_classification": "binary", "regression": "numbers"}
"""The kind of targets for each `problem_type` that a transformers config can declare."""
_GIVE_YOUR_OWN = "Give nll=, a function of the stacked samples and the targets."


class DefaultLoss:
    """The NLL of several samples' combined prediction, of the kind that the targets call for.

    Args:
        model: The network. If it comes from transformers, its config says what the task is.
        batches: The held-out batches, whose targets are read to tell labels from numbers.
        shift_labels: Whether each output predicts the next token's label, or None to infer that.
    """

    def __init__(
        self, model: nn.Module, batches: Iterable[Any], shift_labels: bool | None = None
    ) -> None:
        self._model, self._batches, self._shift_labels = model, batches, shift_labels
        self._classes_are_last: bool | None = None

    def as_logits(self, outputs: Any) -> Any:
        """Undo a final softmax, or a final sigmoid where the targets are labels."""
        operation = getattr(outputs, "grad_fn", None)
        while operation is not None and operation.name().startswith(_RESHAPES):
            operation = operation.next_functions[0][0]
        name = "" if operation is None else operation.name()
        if name.startswith("Softmax") and (self._kind != "numbers" or self._has_class_indices):
            return widened(outputs).clamp(min=_LEAST_PROBABILITY).log()
        if name.startswith("Sigmoid") and self._kind != "numbers":
            return widened(outputs).logit(_LEAST_PROBABILITY)
        return outputs

    def __call__(self, samples: Any, batch: Any) -> Tensor:
        """Return the mean NLL of a batch, given its outputs with samples along a new first axis."""
        y = targets_of(batch)
        if y is None:
            raise ValueError(
                "heldout needs targets: as a tuple's last part, or in a dict as labels, label, "
                "targets, target or y. A single batch goes in a list, as in heldout=[(x, y)]. "
                f"Or else: {_GIVE_YOUR_OWN}"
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
        """The kind of the targets. It takes many batches, since one may hold only 0 and 1."""
        config = getattr(self._transformer, "config", None)
        if declared := _PROBLEM_TYPES.get(getattr(config, "problem_type", None) or ""):
            return declared
        targets = map(targets_of, islice(self._batches, _MOST_BATCHES))
        return kind_of(y for y in targets if isinstance(y, Tensor))

    @cached_property
    def _has_class_indices(self) -> bool:
        y = targets_of(next(iter(self._batches)))
        return isinstance(y, Tensor) and not y.is_floating_point()

    @cached_property
    def _transformer(self) -> Any:
        """The outermost transformers model inside the model, if there is one."""
        return next((each for each in self._model.modules() if hasattr(each, "can_generate")), None)

    def _has_classes_last(self, shape: torch.Size, y: Tensor) -> bool:
        """Return whether the classes are on the last axis, as for tokens, and not on the second.

        A batch whose length equals the number of classes fits both, and goes by the other batches.
        """
        if y.ndim < 2 or y.is_floating_point():
            return False
        fits_last, fits_second = shape[:-1] == y.shape, shape[:1] + shape[2:] == y.shape
        if not (fits_last and fits_second):
            self._classes_are_last = fits_last
        elif self._classes_are_last is None:
            if self._transformer is None and self._shift_labels is None and shape[1] > 1:
                raise ValueError(
                    f"Outputs {tuple(shape)} with targets {tuple(y.shape)} may have their classes "
                    f"on the second axis or on the last. {_GIVE_YOUR_OWN}"
                )
            return y.ndim == 2
        return self._classes_are_last

    def _predicts_next_token(self, batch: Any, y: Tensor) -> bool:
        """Return whether to shift the labels, as a causal language model does in its own loss."""
        if self._shift_labels is not None:
            return self._shift_labels
        ids = batch.get("input_ids") if isinstance(batch, Mapping) else tensors(batch)[0]
        is_comparable = ids is not None and ids.shape == y.shape
        if (model := self._transformer) is not None and model.can_generate():
            if model.config.is_encoder_decoder:
                return False
            return not is_comparable or _are_copies(y, ids)
        is_masked_model = type(model).__name__.endswith("ForMaskedLM")
        if is_comparable and not is_masked_model and _are_copies(y, ids):
            raise ValueError(
                "The held-out labels are the input tokens themselves. Give shift_labels=True if "
                "each output predicts the next token, or False if it predicts its own."
            )
        return False


def _are_copies(labels: Tensor, tokens: Any) -> bool:
    is_labelled = labels != IGNORED
    return bool(is_labelled.any() and (labels == tokens)[is_labelled].all())


def kind_of(batches: Iterable[Tensor]) -> Kind:
    """Return the kind of these batches of targets. A label of -100 or NaN is a missing one."""
    is_soft = is_binary = True
    for y in batches:
        is_soft = is_soft and is_soft_labels(y)
        is_binary = is_binary and bool(((y == 0) | (y == 1) | (y == IGNORED) | y.isnan()).all())
        if not (is_soft or is_binary):
            return "numbers"
    return "soft labels" if is_soft else "binary"


def combined_nll(samples: Tensor, y: Tensor, kind: Callable[[], Kind] | None = None) -> Tensor:
    """Return the mean NLL of the samples' combined prediction.

    Class indices take logits, with -100 for no label, or 255 in a mask. One-hot targets take logits
    too, as do targets that are all 0 or 1. Other floats take a mean and a log variance, or means
    alone. The noise's variance is then the part of the squared error that the spread of the samples
    does not explain. A target that is NaN is left out.

    Args:
        samples: The outputs, of shape (samples, rows, outputs, ...).
        y: The targets, with the rows along the first axis.
        kind: Returns the kind of the targets. It is called only if the shapes leave that open. By
            default the kind is judged from `y` alone.
    """
    samples = widened(samples)
    kind = kind or (lambda: kind_of([y]))
    if samples[0].numel() == y.numel():
        return _elementwise_nll(samples.reshape(len(samples), *y.shape), y, kind())

    shapes = f"Outputs {tuple(samples.shape[1:])} with targets {tuple(y.shape)}"
    if samples.ndim < 3 or samples[0].numel() != y.numel() * samples.shape[2]:
        raise ValueError(f"{shapes} fit no default loss. {_GIVE_YOUR_OWN}")
    outputs, targets = samples.movedim(2, -1).flatten(1, -2), y.flatten()
    if not y.is_floating_point():
        targets = targets.long()
        if y.ndim > 1 and outputs.shape[2] <= VOID:
            targets = targets.masked_fill(targets == VOID, IGNORED)
        return _categorical_nll(outputs, targets)
    if outputs.shape[2] != 2 or kind() == "binary":
        raise ValueError(
            f"{shapes} of floats may be logits with their classes, or means with log variances. "
            f"Make classes integers, or else: {_GIVE_YOUR_OWN}"
        )
    means, variances = outputs[..., 0], outputs[..., 1].clamp(max=30).exp() + _VARIANCE_FLOOR
    variance = variances.mean(0) + means.var(0, correction=0)
    return _mean_where(
        ~targets.isnan(), _gaussian_nll(means.mean(0), variance, targets.nan_to_num())
    )


def _categorical_nll(logits: Tensor, classes: Tensor) -> Tensor:
    """Return the NLL of logits shaped (samples, points, classes), or 0 if nothing is labelled."""
    log_mean = logits.log_softmax(2).logsumexp(0) - math.log(len(logits))
    total = nll_loss(log_mean, classes, ignore_index=IGNORED, reduction="sum")
    return total / (classes != IGNORED).sum().clamp(min=1)


def _gaussian_nll(mean: Tensor, variance: Tensor, y: Tensor) -> Tensor:
    return 0.5 * ((y - mean).square() / variance + (2 * math.pi * variance).log())


def _mean_where(is_counted: Tensor, values: Tensor) -> Tensor:
    return values.where(is_counted, 0).sum() / is_counted.sum().clamp(min=1)


def _elementwise_nll(outputs: Tensor, y: Tensor, kind: Kind) -> Tensor:
    """Return the NLL where there is one output for each element of the targets."""
    log_count = math.log(len(outputs))
    if kind == "soft labels":
        return (y * (log_count - outputs.log_softmax(2).logsumexp(0))).sum(1).mean()
    is_known, y = ~y.isnan(), y.to(outputs.dtype).nan_to_num()
    if kind == "binary":
        log_yes, log_no = logsigmoid(outputs).logsumexp(0), logsigmoid(-outputs).logsumexp(0)
        return _mean_where(is_known & (y != IGNORED), log_count - y * log_yes - (1 - y) * log_no)
    mean, spread = outputs.mean(0), outputs.var(0, correction=0)
    error = _mean_where(is_known, (y - mean).square()).detach()
    noise = (error - _mean_where(is_known, spread).detach()).clamp(min=0.1 * error + 1e-12)
    return _mean_where(is_known, _gaussian_nll(mean, spread + noise, y))
