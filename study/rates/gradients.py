"""The two gradients that a user's loop does not compute: the KL term's and the held-out loss's."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from study.dropout.calling import tensors
from study.dropout.maths import Masks
from study.dropout.modes import evaluating, forcing
from study.rates.batches import map_tensors


def add_penalty_gradient(penalty: Tensor, model: nn.Module, logits: Sequence[Tensor] = ()) -> None:
    """Add the gradient of `penalty` to those that the loss has left, in one operation for all.

    A logit that had no part in the loss is left without a gradient. The penalty alone would drive
    its rate towards 0.5.
    """
    unused = {logit for logit in logits if logit.grad is None}
    parameters = [p for p in model.parameters() if p.requires_grad and p not in unused]
    if not (penalty.requires_grad and parameters):
        return
    totals, additions = [], []
    gradients = torch.autograd.grad(penalty, parameters, allow_unused=True)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        if gradient is None:
            continue
        if parameter.grad is None:  # A fused optimiser wants it laid out as the parameter is.
            parameter.grad = torch.empty_like(parameter).copy_(gradient)
        elif parameter.grad.is_sparse:
            parameter.grad = gradient + parameter.grad
        else:
            totals.append(parameter.grad)
            additions.append(gradient)
    if totals:
        torch._foreach_add_(totals, additions)


def heldout_gradients(
    model: nn.Module,
    logits: Sequence[Tensor],
    draw: Callable[[], Any],
    loss: Callable[[Any], Tensor],
) -> Tensor:
    """Return the gradient of `loss` by the logits, and leave all other gradients as they are.

    Args:
        model: The network, which runs in evaluation mode with Gaussian noise in place of its masks.
        logits: The logits of the rates that learn.
        draw: Runs the model, and returns half of the samples along the first axis of each tensor.
            It is called twice, under opposite noise.
        loss: Maps all the samples to a number.

    Returns:
        A tensor of shape (len(logits),).
    """
    device = logits[0].device
    accelerators = [] if device.type == "cpu" else [device]
    halves: dict[Masks, Any] = {}
    with evaluating(model):
        # The random state is put back, so that the second half draws the same noise.
        same_noise = torch.random.fork_rng(accelerators, device_type=device.type)
        with same_noise, forcing(model, "gaussian"):
            halves["gaussian"] = draw()
        with forcing(model, "mirrored"):
            halves["mirrored"] = draw()
        if not any(output.requires_grad for output in tensors(halves)):
            raise ValueError("The held-out outputs depend on no rate. Is the model converted?")

        # Each half goes backward by itself, under its own masks, since activation checkpointing
        # runs its forward pass again.
        copies = map_tensors(_as_leaf, halves)
        loss(map_tensors(lambda *pair: torch.cat(pair), *copies.values())).backward(
            inputs=[copy for copy in tensors(copies) if copy.requires_grad]
        )
        total = torch.zeros(len(logits), dtype=logits[0].dtype, device=device)
        for masks, half in halves.items():
            pairs = zip(tensors(half), tensors(copies[masks]), strict=True)
            output_gradients = {
                output: copy.grad for output, copy in pairs if copy.grad is not None
            }
            with forcing(model, masks):
                total += _backward(model, output_gradients, logits)
    return total


def _as_leaf(output: Tensor) -> Tensor:
    return output.detach().requires_grad_(output.requires_grad)


def _backward(
    model: nn.Module, output_gradients: dict[Tensor, Tensor], logits: Sequence[Tensor]
) -> Tensor:
    """Return the logits' gradients, given the loss's gradient by each output."""
    # Small gradients would vanish in float16. A power of two changes no digit in other types.
    largest = torch.stack(
        [gradient.abs().max().to(logits[0]) for gradient in output_gradients.values()]
    ).max()
    scale = (-largest.clamp(min=2**-14).log2().ceil()).exp2()
    outputs, scaled = (
        list(output_gradients),
        [gradient * scale for gradient in output_gradients.values()],
    )
    if not _has_reentrant_checkpoint(outputs):
        found = torch.autograd.grad(outputs, logits, scaled, materialize_grads=True)
        return torch.stack(found) / scale

    # A reentrant checkpoint allows only a whole backward pass, which also reaches the weights.
    earlier_gradients = {parameter: parameter.grad for parameter in model.parameters()}
    model.zero_grad()
    torch.autograd.backward(outputs, scaled)
    gradients = [torch.zeros_like(logit) if logit.grad is None else logit.grad for logit in logits]
    for parameter, gradient in earlier_gradients.items():
        parameter.grad = gradient
    return torch.stack(gradients) / scale


def _has_reentrant_checkpoint(outputs: Sequence[Tensor]) -> bool:
    seen, waiting = set(), [output.grad_fn for output in outputs]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return any(node.name() == "CheckpointFunctionBackward" for node in seen)
