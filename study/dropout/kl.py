"""The KL term of a whole model."""

import math
from collections.abc import Collection
from typing import Any, Literal

import torch
from torch import Tensor, nn

from study.dropout.layers import Dropout, dropout_layers, working_layers
from study.dropout.maths import bernoulli_entropy, inverse_keep, widened


def kl_divergence(
    model: nn.Module, length_scale: float, count: Literal["channels", "elements"] = "channels"
) -> Tensor:
    """The KL term summed over the model's dropout layers.

    Divide it by the number of training targets and add it to the mean NLL. Training on it in
    evaluation mode is an error, because no mask is drawn there and only this term moves the rates.

    Args:
        count: What a layer's entropy counts. `channels` needs no forward pass. `elements` is every
            element of one example's mask in the last pass, as in the authors' code; the targets
            must then be counted for examples of that same size.
    """
    if count not in ("channels", "elements"):
        raise ValueError(f"count must be 'channels' or 'elements', not {count!r}.")
    if not 0 <= length_scale < math.inf:
        raise ValueError(f"The length scale must be 0 or more, not {length_scale}.")
    layers = working_layers(model).values()
    if not layers:
        raise ValueError("The model has no ConcreteDropout layer, so it has no KL term.")
    device = next(iter(layers)).logit.device  # A model may be spread over several devices.
    logits = torch.stack([widened(layer.logit).to(device) for layer in layers])
    if logits.requires_grad:
        _refuse_training_without_masks(dropout_layers(model), logits)
    counts = [layer.features if count == "channels" else layer.elements for layer in layers]
    if count == "elements" and not any(counts):
        raise ValueError("count='elements' needs a forward pass in training mode first.")
    entropy = logits.new_tensor(counts) @ bernoulli_entropy(logits)
    # A weight under several masks counts once, with the variance of them all.
    spread: dict[Tensor, tuple[Tensor | None, Tensor]] = {}
    for layer, factor in zip(layers, inverse_keep(logits), strict=True):
        for weight, centre in layer.paired_weights():
            spread[weight] = centre, factor * spread[weight][1] if weight in spread else factor
    distance = sum(_mean_square(weight, *masked).to(device) for weight, masked in spread.items())
    return length_scale**2 / 2 * distance - entropy


def centre_prior(model: nn.Module, fresh: Collection[Tensor] = ()) -> None:
    """Centres the prior on the weights as they are now, except for the `fresh` ones."""
    for layer in dropout_layers(model).values():
        for number, (weight, _) in enumerate(list(layer.paired_weights())):
            if weight not in set(fresh):
                layer.centre_on(number, weight)


def _refuse_training_without_masks(layers: dict[str, Dropout], logits: Tensor) -> None:
    """Raises an error if a rate would learn from the KL term alone.

    A model that has trained before may only be logging a validation loss without `no_grad`.
    There the error waits for a backward pass.
    """
    unmasked = [
        name
        for name, layer in layers.items()
        if layer.ran_in_evaluation_mode and layer.masks == "off" and layer.logit.requires_grad
    ]
    if not unmasked:
        return
    others = f" and {len(unmasked) - 1} more" if len(unmasked) > 1 else ""

    def refuse(*_: object) -> None:
        raise RuntimeError(
            f"The dropout '{unmasked[0]}'{others} ran in evaluation mode, so no mask was drawn and "
            "the KL term alone would move the rate. Call model.train() before training: "
            "from_pretrained gives a model in evaluation mode. To keep a part in that mode, freeze "
            "its rates. To only read the KL term, compute it under torch.no_grad()."
        )

    if not any(layers[name].has_trained for name in unmasked):
        refuse()
    logits.register_hook(refuse)


def _mean_square(weight: Tensor, centre: Tensor | None, factor: Tensor) -> Tensor:
    """E |masked weight - centre|^2, for masks with a mean of 1 and a mean square of `factor`."""
    weight, factor = widened(weight), factor.to(weight.device)
    if centre is None:
        return factor * weight.square().sum()
    centre = centre.to(weight.device)
    distance: Tensor = _CentredSquare.apply(weight, centre, factor)  # type: ignore[no-untyped-call]
    return distance


class _CentredSquare(torch.autograd.Function):
    """`_mean_square` about a centre, with its gradient written out.

    Autograd would make eight copies of a pretrained weight, which can cost as much as a step.
    """

    @staticmethod
    def forward(context: Any, weight: Tensor, centre: Tensor, factor: Tensor) -> Tensor:
        norm = _squared_norm(weight)
        context.save_for_backward(weight, centre, factor, norm)
        parts = zip(weight.split(1024), centre.split(1024), strict=True)
        return sum((_squared_norm(a - b) for a, b in parts), (factor - 1) * norm)

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor | None, None, Tensor]:
        (weight, centre, factor, norm), (slope,) = context.saved_tensors, slopes
        if not context.needs_input_grad[0]:  # The weight is frozen.
            return None, None, slope * norm
        return (weight * factor).sub_(centre).mul_(2 * slope), None, slope * norm


def _squared_norm(values: Tensor) -> Tensor:
    """The sum of squares, taken row by row, since one long sum in float32 loses digits."""
    norms: Tensor = torch.linalg.vector_norm(values, dim=-1)
    return norms.square().sum()
