"""Draws many samples of a small model in one pass, with `torch.vmap`.

Unlike repeating the rows of a batch, this needs no batch axis, keeps each sample's batch
statistics apart, and computes whatever does not depend on a mask only once.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from study.dropout.base import MaskRequest
from study.dropout.calling import tensors
from study.dropout.layers import dropout_layers
from study.dropout.maths import inverse_keep, widened
from study.dropout.memory import activation_budget, largest_activation
from study.dropout.modes import masks_from
from study.dropout.other_generators import OtherGenerators
from study.dropout.prefix import are_equal, attributes_of, has_hooks, is_observable

_LEAST_SAMPLES = 8
"""The fewest samples worth drawing together. With fewer, the checks cost more than they save."""


def first_samples(model: nn.Module, run: Callable[[], Any], count: int) -> list[Any]:
    """Return all `count` samples if they can be drawn together, and otherwise at most one.

    `run` makes one forward pass of the model without gradients, always on the same input.
    """
    if count <= _LEAST_SAMPLES or not is_observable(model) or any(map(has_hooks, model.modules())):
        return []
    if any(isinstance(module, nn.RNNBase) for module in model.modules()):
        return []  # cuDNN draws their masks, out of vmap's sight.
    devices = {weight.device for weight in model.parameters()} or {torch.device("cpu")}
    if any(device.type not in ("cpu", "cuda") for device in devices):
        return []
    gpus = [device for device in devices if device.type == "cuda"]
    others = OtherGenerators(model)
    with torch.random.fork_rng(gpus):
        before = attributes_of(model), others.state()
        first, size = largest_activation(model, run)
        is_stateless = (attributes_of(model), others.state()) == before
        states = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]
    samples_per_pass = min(map(activation_budget, devices)) // size
    if samples_per_pass < _LEAST_SAMPLES or not is_stateless or not _is_all_tensors(first):
        torch.set_rng_state(states[0])  # Or the next sample would have the same masks.
        for gpu, state in zip(gpus, states[1:], strict=True):
            torch.cuda.set_rng_state(state, gpu)
        return [first]
    # If the same masks give another output, some noise is not torch's, and vmap would share it.
    if not are_equal(run(), first):
        return [first]
    return [first, *_vectorised(model, run, count - 1, samples_per_pass, first)]


def _is_all_tensors(output: Any) -> bool:
    if type(output) in (tuple, list):
        return all(isinstance(part, Tensor) for part in output)
    return isinstance(output, Tensor)


def _vectorised(
    model: nn.Module, run: Callable[[], Any], count: int, samples_per_pass: int, like: Any
) -> list[Any]:
    """Return the samples, or none if the model does something that vmap cannot."""
    draw = torch.vmap(lambda _: tensors(run()), randomness="different", chunk_size=samples_per_pass)
    try:
        with (
            masks_from(_bernoulli_mask, dropout_layers(model).values()),
            # A fused kernel might draw its masks out of vmap's sight, once for all samples.
            sdpa_kernel(SDPBackend.MATH),
            warnings.catch_warnings(),
        ):
            # vmap loops over an operation that it lacks, which is no slower than a loop of ours.
            # If this warning were raised as an error, torch would never free that result.
            warnings.filterwarnings("ignore", "There is a performance drop")
            parts = draw(torch.empty(count))
    except Exception:  # Such as `.item()`, an `if` on a tensor, or a change in place.
        return []
    if isinstance(like, Tensor):
        return list(parts[0])
    return [type(like)(sample) for sample in zip(*parts, strict=True)]


def _bernoulli_mask(request: MaskRequest) -> Tensor:
    """Draw a Bernoulli mask without the in-place comparison of `draw_mask`, which vmap lacks."""
    logit = widened(request.layer.logit)
    kept = torch.rand(request.shape, dtype=logit.dtype, device=logit.device) < (-logit).sigmoid()
    return (kept * inverse_keep(logit)).to(request.dtype)
