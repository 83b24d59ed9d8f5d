"""Draws the masks of all of a network's layers at once, and not layer by layer.

The masks follow the same distribution as those of `Dropout.draw_mask`. Each layer is left with one
multiplication in the forward pass, and one or two in the backward pass.
"""

import math
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from study.dropout.base import Dropout, MaskRequest
from study.dropout.layers import dropout_layers
from study.dropout.maths import LARGEST_LOGIT, inverse_keep, widened
from study.dropout.modes import evaluating, forcing, masks_from
from study.dropout.rows import repeat_for_rows, row_width, shaped

_MOST_ELEMENTS = 2**26
"""Larger masks are drawn in several groups, which bounds the memory that drawing them takes."""


class BatchedMasks:
    """A callable that runs a network with masks that are drawn together.

    The network must ask for the same masks whenever its input has the same shape, and must not use
    activation checkpointing, which would draw other masks in the backward pass. For each new shape
    of input, one extra pass in evaluation mode finds out which masks it asks for.
    """

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self._layers = list(dropout_layers(network).values())
        self._plans: dict[Hashable, list[list[MaskRequest]]] = {}

    def __call__(self, x: Tensor) -> Any:
        """Return the network's output, under the kind of mask that its layers draw at present."""
        kinds = {layer.masks for layer in self._layers}
        if kinds == {"off"} or len(kinds) != 1:
            return self._network(x)
        key = (
            (x.shape, x.stride(), x.dtype, x.device),
            torch.is_autocast_enabled(x.device.type),
            (*kinds, *(layer.logit.requires_grad for layer in self._layers)),
        )
        if key not in self._plans:
            self._plans[key] = _grouped(self._find_requests(x))
        groups = iter(self._plans[key])
        ready: deque[tuple[MaskRequest, Tensor]] = deque()

        def next_mask(request: MaskRequest) -> Tensor:
            if not ready and (group := next(groups, None)):
                ready.extend(zip(group, draw_masks(group), strict=True))
            if not ready or ready[0][0] != request:
                raise RuntimeError("The network asks for other masks than in its first pass.")
            return ready.popleft()[1]

        with masks_from(next_mask, self._layers):
            return self._network(x)

    def _find_requests(self, x: Tensor) -> list[MaskRequest]:
        requests = []

        def record(request: MaskRequest) -> Tensor:
            requests.append(request)
            return x.new_ones((), dtype=request.dtype)

        # Gradients stay on. Otherwise autocast would keep copies of the weights that have none.
        kind = self._layers[0].masks
        with (
            # A GPU's fused attention draws its own masks, which must not change the next pass's.
            torch.random.fork_rng([x.device] if x.device.type == "cuda" else []),
            evaluating(self._network),
            forcing(self._network, kind),
            masks_from(record, self._layers),
        ):
            self._network(x)
        return requests


def _grouped(requests: Sequence[MaskRequest]) -> list[list[MaskRequest]]:
    """Split the requests into consecutive groups, each of which one matrix can serve."""
    groups: list[list[MaskRequest]] = []
    elements, last_form = 0, None
    for request in requests:
        size, form = math.prod(request.shape), (request.dtype, request.layer.temperature)
        if form != last_form or elements + size > _MOST_ELEMENTS:
            groups.append([])
            elements, last_form = 0, form
        groups[-1].append(request)
        elements += size
    return groups


def draw_masks(requests: Sequence[MaskRequest]) -> list[Tensor]:
    """Return a mask for each request. All must have one dtype, kind of mask and temperature."""
    first, sizes = requests[0], [math.prod(request.shape) for request in requests]
    logits = widened(torch.stack([request.layer.logit for request in requests]))
    if first.layer.masks == "bernoulli":
        logits = logits.detach()
    logits = repeat_for_rows(logits, sizes)[:, None]
    matrix = _MaskRows.apply(logits, row_width(sizes), first.layer, first.dtype)  # type: ignore[no-untyped-call]
    masks = []
    for request, flat in zip(requests, matrix.flatten().split(sizes), strict=True):
        masks.append(shaped(flat, request.shape, request.channels_last))
    return masks


class _MaskRows(torch.autograd.Function):
    """The autograd function that maps a column of logits to a row of mask values for each.

    The derivative of each value by its logit is worked out in the forward pass, in place. The
    backward pass is then one product and one sum.
    """

    @staticmethod
    def forward(
        context: Any, logits: Tensor, width: int, layer: Dropout, dtype: torch.dtype
    ) -> Tensor:
        if layer.masks == "bernoulli":
            keep = uniform_rows(logits, width).lt_((-logits).sigmoid())
            return keep.mul_(inverse_keep(logits)).to(dtype)
        if layer.masks == "relaxed":
            values, derivatives, factor = _relaxed(logits, width, layer.temperature)
        else:
            values, derivatives, factor = _gaussian(logits, width, layer.masks == "mirrored")
        context.save_for_backward(derivatives)
        context.factor = factor
        return values.to(dtype)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (derivatives,) = context.saved_tensors
        products = gradient.to(derivatives.dtype, copy=True).mul_(derivatives)
        return products.sum(1, keepdim=True) * context.factor, None, None, None


def _relaxed(logits: Tensor, width: int, temperature: float) -> tuple[Tensor, Tensor, float]:
    """Return Concrete masks, and their derivatives as a matrix and a factor.

    With keep = sigmoid(-(logit + noise) / T), a mask is keep / (1 - p). Its derivative by the logit
    is mask * (p T + keep - 1) / T.
    """
    keep = uniform_rows(logits, width).logit_()
    torch.add(logits / -temperature, keep, alpha=-1 / temperature, out=keep).sigmoid_()
    values = keep * inverse_keep(logits)
    derivatives = keep.sub_(1).add_(logits.sigmoid(), alpha=temperature).mul_(values)
    return values, derivatives, 1 / temperature


def _gaussian(logits: Tensor, width: int, mirrored: bool) -> tuple[Tensor, Tensor, float]:
    """Return masks 1 + exp(logit / 2) * noise, and their derivatives as a matrix and a factor."""
    deviations = (logits.clamp(max=LARGEST_LOGIT) / 2).exp()
    noise = torch.randn(len(logits), width, dtype=logits.dtype, device=logits.device)
    noise *= -deviations if mirrored else deviations
    return noise + 1, noise, 0.5


def uniform_rows(column: Tensor, width: int) -> Tensor:
    """Return a row of uniform noise in [0, 1) for each entry of the column, in the column's type.

    A CPU's generator is slow, so there each 64-bit number is cut into four of 16 bits. The bits
    below those are drawn once for a row. Each value is thus as finely uniform as `torch.rand`'s,
    and a rate far below 1 / 65,536 still drops its due share.
    """
    rows, dtype, device = len(column), column.dtype, column.device
    if column.is_cuda:
        return torch.rand(rows, width, dtype=dtype, device=device)
    words = torch.empty(math.ceil(rows * width / 4), dtype=torch.int64, device=device)
    high_bits = words.random_(-(2**63), None).view(torch.int16)[: rows * width]
    noise = high_bits.view(rows, width).to(dtype)
    low_bits = torch.rand(rows, 1, dtype=dtype, device=device)
    torch.add(0.5 + low_bits / 2**16, noise, alpha=2**-16, out=noise)
    return noise.clamp_(max=1 - torch.finfo(dtype).eps / 2)  # Rounding could give exactly 1.
