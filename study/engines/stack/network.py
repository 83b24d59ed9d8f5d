"""A stack of multilayer perceptrons with dropout on the input of every layer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn

from datamodules.core.seeding import Member
from study.dropout.maths import Masks, inverse_keep, layer_kl, relaxed_keep
from study.engines.stack.noise import Noise, bernoulli_keep, logistic
from study.models.mlp import ACTIVATIONS, initial_weights


class MlpStack(nn.Module):
    """Each member's weights are one row of one matrix.

    So the optimiser step, the clipping and a checkpoint are each one operation. Activations are
    (members, features, rows), since narrow layers multiply faster with the rows last.

    Args:
        widths: The input, hidden and output widths. A single output gets one learned noise value.
        rates: The starting rates, (members, layers).
    """

    fan_ins: Tensor

    def __init__(
        self,
        members: Sequence[Member],
        widths: Sequence[int],
        rates: Tensor,
        activation: str,
        temperature: float,
    ) -> None:
        super().__init__()
        self.members = list(members)
        self.activation = activation
        self.activate = ACTIVATIONS[activation]()
        self.temperature = temperature
        self.shapes = [(fan_out, fan_in) for fan_in, fan_out in pairwise(widths)]
        self.sizes = [size for rows, columns in self.shapes for size in (rows * columns, rows)]
        self.sizes.append(int(widths[-1] == 1))
        self.noise = self._noise("training masks")

        weights = torch.stack([initial_weights(widths, m.seed_for("weights")) for m in members])
        self.weights = nn.Parameter(nn.functional.pad(weights, (0, self.sizes[-1])))
        # A rate of exactly 0 gets a finite logit, so that its entropy is 0 and not NaN.
        self.logits = nn.Parameter(rates.logit().clamp(min=-1000).to(weights.dtype))
        self.register_buffer("fan_ins", torch.tensor(widths[:-1]), persistent=False)

    def forward(self, x: Tensor, masks: Masks) -> Tensor:
        """From (members, rows, inputs) to (members, outputs, rows)."""
        members, rows, _ = x.shape
        *parts, free = self.weights.split(self.sizes, dim=1)
        dropout = None if masks == "off" else self._dropout(rows, masks)
        hidden = x.mT.contiguous()
        for depth, shape in enumerate(self.shapes):
            weight, bias = parts[2 * depth].view(members, *shape), parts[2 * depth + 1]
            if depth:
                hidden = self.activate.forward(hidden)
            if dropout:
                keep, scale = next(dropout)
                # The weights take the 1 / (1 - p), being smaller than a batch of activations.
                hidden, weight = hidden * keep, weight * scale
            hidden = torch.baddbmm(bias.unsqueeze(2), weight, hidden)
        if free.numel():
            return torch.cat([hidden, free.unsqueeze(2).expand(-1, -1, rows)], dim=1)
        return hidden

    def kl(self, length_scale: float) -> Tensor:
        matrices = (self.weights * self.weights).split(self.sizes, dim=1)[:-1:2]
        squared_norms = torch.stack([matrix.sum(1) for matrix in matrices], dim=1)
        return layer_kl(squared_norms, self.logits, self.fan_ins, length_scale).sum(1)

    @contextmanager
    def noise_for(self, purpose: str) -> Iterator[None]:
        training_noise, self.noise = self.noise, self._noise(purpose)
        try:
            yield
        finally:
            self.noise = training_noise

    def keep(self, positions: Sequence[int]) -> None:
        """Drop all other members."""
        self.members = [self.members[position] for position in positions]
        self.noise.keep(positions)
        for parameter in self.parameters():
            parameter.grad = None
            parameter.data = parameter.data[list(positions)]

    def _dropout(self, rows: int, masks: Masks) -> Iterator[tuple[Tensor, Tensor]]:
        """Per layer, the mask (members, features, rows) and 1 / (1 - p) (members, 1, 1)."""
        fan_ins = [fan_in for _, fan_in in self.shapes]
        draws = self.noise.draw(sum(fan_ins) * rows).to(self.logits.device)
        logits = self.logits if masks == "relaxed" else self.logits.detach()
        logits = logits.T[:, :, None, None]
        per_layer = draws.unflatten(1, (-1, rows)).split(fan_ins, dim=1)
        for layer_draws, logit, scale in zip(per_layer, logits, inverse_keep(logits), strict=True):
            if masks == "relaxed":
                noise = logistic(layer_draws, logit.dtype)
                yield relaxed_keep(logit, noise, self.temperature), scale
            else:
                yield bernoulli_keep(layer_draws, logit), scale

    def _noise(self, purpose: str) -> Noise:
        return Noise([member.seed_for(purpose) for member in self.members])
