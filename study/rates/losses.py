"""The held-out loss of a user's own outputs and targets."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

from datamodules.core.descriptions import IGNORED, VOID
from study.dropout.calling import logits_of, tensors
from study.likelihoods.base import Likelihood
from study.likelihoods.categorical import Categorical
from study.likelihoods.gaussian import Gaussian, gaussian_nll
from study.rates.batches import are_shares

Kind = Literal["shares", "binary", "numbers"]
"""What targets are that have the shape of the outputs."""


def kind_of(batches: Iterable[Tensor]) -> Kind:
    shares = binary = True
    for y in batches:
        shares, binary = shares and are_shares(y), binary and bool(((y == 0) | (y == 1)).all())
        if not (shares or binary):
            return "numbers"
    return "shares" if shares else "binary"


def combined_nll(samples: Tensor, y: Tensor, kind: Callable[[], Kind] | None = None) -> Tensor:
    """The NLL of the combined prediction of samples (samples, rows, outputs, ...).

    Class indices take logits, with -100 for no label, or 255 in a mask. So do one-hot targets, and
    those that are all 0 or 1. Other floats take a mean and a log variance, or means alone, whose
    noise is then what their spread leaves of the error.
    """
    samples = samples.to(torch.promote_types(samples.dtype, torch.float32))
    if samples[0].numel() == y.numel():
        return _elementwise(
            samples.reshape(len(samples), *y.shape), y, kind() if kind else kind_of([y])
        )
    outputs, targets = samples.movedim(2, 1).flatten(2)[:, None], y.reshape(1, -1)
    if outputs.shape[3] != y.numel() or (y.is_floating_point() and outputs.shape[2] != 2):
        shapes = f"Outputs {tuple(samples.shape[1:])} with targets {tuple(y.shape)}"
        raise ValueError(f"{shapes} need an nll= of your own.")
    likelihood: Likelihood[Any] = Gaussian()
    if not y.is_floating_point():
        likelihood, targets = Categorical(IGNORED), targets.long()
        if y.ndim > 1 and outputs.shape[2] <= VOID:
            targets = targets.masked_fill(targets == VOID, IGNORED)
    return likelihood.mean(likelihood.combined_nll(outputs, targets), targets)


def has_classes_last(output: Any, y: Tensor) -> bool:
    """As for tokens. Where the shapes allow both, an output object follows transformers."""
    shape = logits_of(output).shape
    if y.ndim < 2 or y.is_floating_point() or shape[:-1] != y.shape:
        return False
    return shape[2:] != y.shape[1:] or not isinstance(output, Tensor)


def predicts_next(output: Any, batch: Any, y: Tensor) -> bool:
    """Whether the labels are those of a causal language model, which shifts them itself."""
    logits = logits_of(output).detach().float().mT
    if isinstance(loss := getattr(output, "loss", None), Tensor):
        shifted, plain = cross_entropy(logits[..., :-1], y[:, 1:]), cross_entropy(logits, y)
        return bool((shifted - loss).abs() < (plain - loss).abs())
    ids = batch.get("input_ids") if hasattr(batch, "get") else tensors(batch)[0]
    return ids is not None and ids.shape == y.shape and bool(((ids == y) | (y == IGNORED)).all())


def _elementwise(outputs: Tensor, y: Tensor, kind: Kind) -> Tensor:
    log_count = math.log(len(outputs))
    if kind == "shares":
        return (y * (log_count - outputs.log_softmax(2).logsumexp(0))).sum(1).mean()
    if kind == "binary":
        return log_count - logsigmoid(outputs * (2.0 * y - 1)).logsumexp(0).mean()
    mean, spread = outputs.mean(0), outputs.var(0, correction=0)
    error = (y - mean).square().mean().detach()
    noise = (error - spread.mean().detach()).clamp(min=0.1 * error + 1e-12)
    return gaussian_nll(mean, spread + noise, y).mean()
