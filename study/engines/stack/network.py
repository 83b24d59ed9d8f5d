"""A stack of multilayer perceptrons with dropout on the input of every layer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn

from datamodules.core.seeding import Member
from study.dropout.maths import Masks, gaussian_mask, inverse_keep, layer_kl, relaxed_keep
from study.engines.stack.noise import DeviceNoise, Noise, bernoulli_keep, quantiles
from study.likelihoods.regression import with_floor
from study.models.mlp import ACTIVATIONS, Layout, initial_weights
from study.models.periodic import embed, frequency_kl, initial_frequencies


class MlpStack(nn.Module):
    """Several MLPs of one layout, which train side by side.

    Each member's weights are one row of one matrix, so the optimiser step and the clipping are each
    one operation. Activations are (members, features, rows), since narrow layers multiply faster
    with the rows last.

    Args:
        members: The seed and replica of each network.
        layout: The sizes that all of them share.
        rates: The starting rates, (members, layers).
        temperature: The temperature of relaxed masks.
        grid: The step of the grid that each member's targets lie on, if the noise has a floor.
    """

    fan_ins: Tensor
    grid: Tensor | None

    def __init__(
        self,
        members: Sequence[Member],
        layout: Layout,
        rates: Tensor,
        temperature: float,
        grid: Tensor | None,
    ) -> None:
        super().__init__()
        self.members, self.layout, widths = list(members), layout, layout.widths
        self.activate = ACTIVATIONS[layout.activation]()
        self.temperature = temperature
        self.shapes = [(fan_out, fan_in) for fan_in, fan_out in pairwise(widths)]
        self.sizes = [size for rows, columns in self.shapes for size in (rows * columns, rows)]
        self.sizes += [len(layout.free_outputs), layout.numbers * layout.frequencies]
        self.noise: Noise | DeviceNoise = Noise(self._seeds("training masks"))

        self.weights = nn.Parameter(torch.stack([self._initial(member) for member in members]))
        # A rate of exactly 0 gets a finite logit, so that its entropy is 0 and not NaN.
        self.logits = nn.Parameter(rates.logit().clamp(min=-1000).to(self.weights.dtype))
        self.register_buffer("grid", grid)
        self.register_buffer("fan_ins", torch.tensor(widths[:-1]), persistent=False)

    def forward(self, x: Tensor, masks: Masks) -> Tensor:
        """Map (members, rows, inputs) to (members, outputs, rows)."""
        members, rows, _ = x.shape
        *parts, free, frequencies = self.weights.split(self.sizes, dim=1)
        dropout = None if masks == "off" else self._dropout(rows, masks)
        hidden = embed(x.mT, self._by_number(frequencies))
        for depth, shape in enumerate(self.shapes):
            weight, bias = parts[2 * depth].view(members, *shape), parts[2 * depth + 1]
            if depth:
                hidden = self.activate.forward(hidden)
            if dropout:
                keep, scale = next(dropout)
                # The weights take the 1 / (1 - p), being smaller than a batch of activations.
                hidden, weight = hidden * keep, weight * scale
            hidden = torch.baddbmm(bias.unsqueeze(2), weight, hidden)
        return self.floored(torch.cat([hidden, free.unsqueeze(2).expand(-1, -1, rows)], dim=1))

    def samples(self, x: Tensor, masks: Masks, count: int) -> Iterator[Tensor]:
        """Yield the outputs of so many passes in a row."""
        for _ in range(count):
            yield self.forward(x, masks)

    def features(self, x: Tensor) -> Tensor:
        """Return what the last layer reads with dropout off, (members, features, rows)."""
        *parts, _, frequencies = self.weights.split(self.sizes, dim=1)
        hidden = embed(x.mT, self._by_number(frequencies))
        for shape, weight, bias in zip(self.shapes[:-1], parts[::2], parts[1::2], strict=False):
            hidden = self.activate(weight.view(-1, *shape) @ hidden + bias.unsqueeze(2))
        return hidden

    def floored(self, outputs: Tensor) -> Tensor:
        """Apply each member's floor on the noise to outputs (..., members, outputs, rows)."""
        if self.grid is None:
            return outputs
        grid = self.grid[:, None, None].expand(*outputs.shape[:-2], 1, 1)
        return with_floor(outputs.flatten(0, -3), grid.flatten(0, -3)).view_as(outputs)

    def kl(self, length_scale: float) -> Tensor:
        """Return each member's KL term."""
        matrices = (self.weights * self.weights).split(self.sizes, dim=1)[:-2:2]
        squared_norms = torch.stack([matrix.sum(1) for matrix in matrices], dim=1)
        layers = layer_kl(squared_norms, self.logits, self.fan_ins, length_scale).sum(1)
        frequencies = self._by_number(self.weights.split(self.sizes, dim=1)[-1])
        return layers + frequency_kl(frequencies, length_scale)

    def draw_training_masks_on(self, device: torch.device) -> None:
        """Make a GPU draw its own masks for the training steps."""
        self.noise = DeviceNoise(self._seeds("training masks"), device)

    @contextmanager
    def noise_for(self, purpose: str) -> Iterator[None]:
        """Draw masks from the start of a named stream, which is the same on every device."""
        training_noise, self.noise = self.noise, Noise(self._seeds(purpose))
        try:
            yield
        finally:
            self.noise = training_noise

    def keep(self, positions: Sequence[int]) -> None:
        """Keep only the members at these positions."""
        self.members = [self.members[position] for position in positions]
        self.noise.keep(positions)
        self.grid = None if self.grid is None else self.grid[list(positions)]
        for parameter in self.parameters():
            parameter.grad = None
            parameter.data = parameter.data[list(positions)]

    def _initial(self, member: Member) -> Tensor:
        layout, seed = self.layout, member.seed_for("weights")
        frequencies = initial_frequencies(layout.numbers, layout.frequencies, seed).flatten()
        free = torch.zeros(len(layout.free_outputs))
        return torch.cat([initial_weights(layout.widths, seed), free, frequencies])

    def _by_number(self, frequencies: Tensor) -> Tensor:
        return torch.unflatten(frequencies, 1, (self.layout.numbers, self.layout.frequencies))

    def _dropout(self, rows: int, masks: Masks) -> Iterator[tuple[Tensor, Tensor | int]]:
        """Yield each layer's mask (members, features, rows) and 1 / (1 - p) (members, 1, 1).

        Gaussian noise is drawn for the first half of the rows, and mirrored in the second.
        """
        rows = rows // 2 if masks == "gaussian" else rows
        fan_ins = [fan_in for _, fan_in in self.shapes]
        draws = self.noise.draw(sum(fan_ins) * rows).to(self.logits.device)
        logits = self.logits.detach() if masks == "bernoulli" else self.logits
        logits = logits.T[:, :, None, None]
        per_layer = draws.unflatten(1, (-1, rows)).split(fan_ins, dim=1)
        for layer_draws, logit, scale in zip(per_layer, logits, inverse_keep(logits), strict=True):
            if masks == "relaxed":
                noise = quantiles(layer_draws, "logistic", logit.dtype)
                yield relaxed_keep(logit, noise, self.temperature), scale
            elif masks == "gaussian":
                noise = quantiles(layer_draws, "normal", logit.dtype)
                yield gaussian_mask(logit, torch.cat([noise, -noise], dim=2)), 1
            else:
                yield bernoulli_keep(layer_draws, logit), scale

    def _seeds(self, purpose: str) -> list[int]:
        return [member.seed_for(purpose) for member in self.members]
