"""The KL term of a whole model."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import reduce
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from study.dropout.base import Dropout
from study.dropout.layers import dropout_layers, without_idle
from study.dropout.maths import bernoulli_entropy, inverse_keep, widened
from study.dropout.rows import constant, is_channels_last, repeat_for_rows, row_width

_LARGEST_BATCHED = 2**19
"""The size up to which weights are copied into one matrix. Larger copies cost too much."""


class _Penalised(NamedTuple):
    """A weight in the KL term."""

    weight: Tensor
    centre: Tensor | None
    """The mean of its prior, or None for 0."""
    layers: list[int]
    """The indices of the dropout layers whose masks fall on it."""


def kl_divergence(
    model: nn.Module, length_scale: float, count: Literal["channels", "elements"] = "channels"
) -> Tensor:
    """Return the KL term of Concrete Dropout, summed over the model's dropout layers.

    A layer with rate p, weight W and K input units adds `length_scale**2 * sum(W**2) / (2 * (1 -
    p)) - K * H(p)`, where H is the entropy of a Bernoulli variable. The first part decays the
    weights, and the second pulls the rate towards 0.5. For a pretrained model, the weights decay
    towards their pretrained values.

    Divide the result by the number of training targets, and add it to the mean NLL. Leave it out of
    your loss if a callback or a `RateOptimizer` with `targets` already adds it.

    Args:
        model: A model that `convert` has returned, or one built with `ConcreteDropout`.
        length_scale: The length scale of the prior on the weights. Larger values decay them more.
        count: What K counts. "channels" counts a layer's input features or channels. "elements"
            counts every element of one example's mask in the last forward pass, as the authors'
            code does. The targets must then be counted for examples of that same size.

    Returns:
        A scalar tensor, in nats, with gradients by the weights and by the rates' logits.

    Raises:
        ValueError: If the model has no dropout layer of this library's.
        RuntimeError: If a rate would be trained in evaluation mode. No mask is drawn there, so this
            term alone would move it.

    Example:
        >>> import torch
        >>> from study import ConcreteDropout, kl_divergence
        >>> model = ConcreteDropout(torch.nn.Linear(8, 2))
        >>> x, y = torch.randn(100, 8), torch.randint(2, (100,))
        >>> nll = torch.nn.functional.cross_entropy(model(x), y)
        >>> loss = nll + kl_divergence(model, length_scale=1.0) / len(x)
        >>> loss.backward()
        >>> model.logit.grad.shape
        torch.Size([])
    """
    if count not in ("channels", "elements"):
        raise ValueError(f"count must be 'channels' or 'elements', not {count!r}.")
    if not 0 <= length_scale < math.inf:
        raise ValueError(f"The length scale must be 0 or more, not {length_scale}.")
    all_layers = dropout_layers(model)
    layers = list(without_idle(all_layers).values())
    if not layers:
        raise ValueError("The model has no ConcreteDropout layer, so it has no KL term.")
    device = layers[0].logit.device  # A model may be spread over several devices.
    logits = widened(torch.stack([layer.logit.to(device) for layer in layers]))
    if logits.requires_grad:
        _refuse_training_without_masks(all_layers, logits)
    counts = [layer.features if count == "channels" else layer.elements for layer in layers]
    if count == "elements" and not any(counts):
        raise ValueError("count='elements' needs a forward pass in training mode first.")
    entropy = (constant(counts, logits.dtype, device) * bernoulli_entropy(logits)).sum()
    total = length_scale**2 / 2 * _distance_from_prior(layers, inverse_keep(logits)) - entropy
    _note_backward_pass(total, layers)
    return total


def weight_decays(model: nn.Module, length_scale: float) -> dict[Tensor, float]:
    """Return the KL term's gradient by each paired weight, as a multiple of that weight.

    It holds for priors that are centred on 0, and for as long as the rates stay as they are.
    """
    decays: dict[Tensor, float] = {}
    for layer in without_idle(dropout_layers(model)).values():
        factor = inverse_keep(layer.logit.detach()).item()
        for weight, centre in layer.paired_weights():
            if centre is not None:
                raise ValueError("A prior that is not centred on 0 is no plain weight decay.")
            decays[weight] = decays.get(weight, length_scale**2) * factor
    return decays


def centre_prior(model: nn.Module, fresh: Collection[Tensor] = ()) -> None:
    """Centre the priors on a pretrained model's own rates, and on all but its `fresh` weights."""
    for layer in dropout_layers(model).values():
        layer.pretrained_rate = layer.own_rate
        for number, (weight, _) in enumerate(list(layer.paired_weights())):
            if weight not in set(fresh):
                layer.centre_on(number, weight)


def _note_backward_pass(total: Tensor, layers: Sequence[Dropout]) -> None:
    """Tell the layers when a loss trains on their KL term. A term that is only logged does not."""

    def note(*_: object) -> None:
        for layer in layers:
            layer.has_kl_gradient = True

    if not total.requires_grad:
        return
    if torch.compiler.is_compiling():  # A compiled backward pass runs no hook.
        note()
    elif total.grad_fn is not None:
        total.grad_fn.register_prehook(note)


def _refuse_training_without_masks(layers: dict[str, Dropout], logits: Tensor) -> None:
    """Raise an error if a rate would learn from the KL term alone.

    A model that has trained before may only be logging a validation loss without `no_grad`. There
    the error waits for a backward pass.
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


def _distance_from_prior(layers: Sequence[Dropout], layer_factors: Tensor) -> Tensor | float:
    """Return `_mean_square` summed over all paired weights, given each layer's 1 / (1 - p)."""
    # A weight under several masks counts once, with the variance of them all.
    found: dict[Tensor, _Penalised] = {}
    for number, layer in enumerate(layers):
        for weight, centre in layer.paired_weights():
            earlier = found[weight].layers if weight in found else []
            found[weight] = _Penalised(weight, centre, [*earlier, number])

    large: list[_Penalised] = []
    batches: dict[object, list[_Penalised]] = defaultdict(list)
    for each in found.values():
        if each.weight.numel() > _LARGEST_BATCHED:
            large.append(each)
        else:
            batches[each.weight.device, each.centre is None].append(each)
    terms = [_batched_mean_square(each, _factors(each, layer_factors)) for each in batches.values()]
    if large:
        for each, factor in zip(large, _factors(large, layer_factors), strict=True):
            terms.append(_mean_square(each.weight, each.centre, factor))
    if not terms:
        return 0.0
    return torch.stack([term.to(layer_factors.device) for term in terms]).sum()


def _factors(weights: Sequence[_Penalised], layer_factors: Tensor) -> Tensor:
    """Return, for each weight, the product of the factors of the layers that mask it."""
    # Each round looks up one layer for every weight. A weight with no layer left gets the padding.
    padded = nn.functional.pad(layer_factors, (0, 1), value=1.0)
    rounds = zip_longest(*(each.layers for each in weights), fillvalue=len(layer_factors))
    factors = [
        padded.index_select(0, constant(indices, torch.int64, padded.device)) for indices in rounds
    ]
    return reduce(torch.mul, factors)


def _batched_mean_square(weights: Sequence[_Penalised], factors: Tensor) -> Tensor:
    """Return the sum of `_mean_square` over weights of one device, all centred or none."""
    sizes, device = [each.weight.numel() for each in weights], weights[0].weight.device

    def flat(values: Tensor, weight: Tensor) -> Tensor:
        """Flatten in the weight's memory order, so that neither it nor its gradient is copied."""
        return (values.movedim(1, 3) if is_channels_last(weight) else values).flatten()

    rows = widened(torch.cat([flat(each.weight, each.weight) for each in weights]))
    rows = rows.view(-1, row_width(sizes))
    factors = repeat_for_rows(factors.to(device), sizes)
    norms = rows.square().sum(1)
    centres = [
        flat(centre.to(device), weight) for weight, centre, _ in weights if centre is not None
    ]
    if not centres:
        return (factors * norms).sum()
    distances = (rows - torch.cat(centres).view_as(rows)).square().sum(1)
    return (distances + (factors - 1) * norms).sum()


def _mean_square(weight: Tensor, centre: Tensor | None, factor: Tensor) -> Tensor:
    """Return E |masked weight - centre|^2, for masks of mean 1 and mean square `factor`."""
    weight, factor = widened(weight), factor.to(weight.device)
    if centre is None:
        return factor * weight.square().sum()
    centre = centre.to(weight.device)
    distance: Tensor = _CentredSquare.apply(weight, centre, factor)  # type: ignore[no-untyped-call]
    return distance


class _CentredSquare(torch.autograd.Function):
    """The autograd function for `_mean_square` about a centre, with a handwritten gradient.

    Autograd would make eight copies of a pretrained weight, which can cost as much as a step.
    """

    @staticmethod
    def forward(context: Any, weight: Tensor, centre: Tensor, factor: Tensor) -> Tensor:
        norm = _squared_norm(weight)
        context.save_for_backward(weight, centre, factor, norm)
        parts = zip(weight.split(1024), centre.split(1024), strict=True)
        return sum((_squared_norm(a - b) for a, b in parts), (factor - 1) * norm)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, None, Tensor]:
        weight, centre, factor, norm = context.saved_tensors
        (gradient,) = gradients
        if not context.needs_input_grad[0]:  # The weight is frozen.
            return None, None, gradient * norm
        return (weight * factor).sub_(centre).mul_(2 * gradient), None, gradient * norm


def _squared_norm(values: Tensor) -> Tensor:
    """Return the sum of squares, taken row by row, since one long float32 sum loses digits."""
    norms: Tensor = torch.linalg.vector_norm(values, dim=-1)
    return norms.square().sum()
