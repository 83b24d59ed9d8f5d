"""A stack of multilayer perceptrons with dropout on the input of every layer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.core.seeding import Member
from study.dropout.maths import Masks, inverse_keep, layer_kl, relaxed_keep
from study.engines.stack.noise import Noise, bernoulli_keep, logistic
from study.models.stack import Stack, State

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "silu": nn.SiLU,
}


def layer_names(hidden: Sequence[int]) -> tuple[str, ...]:
    """A rate is named after what it drops: the input, or a hidden layer's units."""
    return ("input", *(f"hidden{depth + 1}" for depth in range(len(hidden))))


class MlpStack(Stack):
    """Each member's weights are one row of one matrix.

    So the optimiser step, the clipping and a checkpoint are each one operation. Activations are
    (members, features, rows), since narrow layers multiply faster with the rows last.

    Args:
        widths: The input, hidden and output widths.
        rates: The starting rates, (members, layers).
        free_outputs: Further outputs that are learned constants, such as one noise value.
    """

    fan_ins: Tensor

    def __init__(
        self,
        members: Sequence[Member],
        widths: Sequence[int],
        rates: Tensor,
        activation: str,
        temperature: float,
        free_outputs: int = 0,
    ) -> None:
        super().__init__()
        self.members = list(members)
        self.layers = layer_names(widths[1:-1])
        self.activation = activation
        self.activate = ACTIVATIONS[activation]()
        self.temperature = temperature
        self.shapes = [(fan_out, fan_in) for fan_in, fan_out in pairwise(widths)]
        self.sizes = [size for rows, columns in self.shapes for size in (rows * columns, rows)]
        self.sizes.append(free_outputs)
        self.noise = self._noise("training masks")

        dtype = torch.get_default_dtype()
        self.weights = nn.Parameter(torch.stack([self._initial(m) for m in members]).to(dtype))
        # A rate of exactly 0 gets a finite logit, so that its entropy is 0 and not NaN.
        self.logits = nn.Parameter(rates.logit().clamp(min=-1000).to(dtype))
        self.register_buffer("fan_ins", torch.tensor(widths[:-1]), persistent=False)

    def forward(self, x: Tensor, masks: Masks) -> Tensor:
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

    def rates(self) -> Tensor:
        return self.logits.detach().cpu().double().sigmoid()

    def kl(self, length_scale: float) -> Tensor:
        matrices = (self.weights * self.weights).split(self.sizes, dim=1)[:-1:2]
        squared_norms = torch.stack([matrix.sum(1) for matrix in matrices], dim=1)
        return layer_kl(squared_norms, self.logits, self.fan_ins, length_scale).sum(1)

    def weight_parameters(self) -> list[nn.Parameter]:
        return [self.weights]

    def logit_parameters(self) -> list[nn.Parameter]:
        return [self.logits]

    def clip_gradients(self, max_norm: float) -> None:
        gradient = self.weights.grad
        assert gradient is not None
        norms = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
        gradient.mul_((max_norm / norms).clamp_(max=1))

    @contextmanager
    def noise_for(self, purpose: str) -> Iterator[None]:
        training_noise, self.noise = self.noise, self._noise(purpose)
        try:
            yield
        finally:
            self.noise = training_noise

    def snapshot(self, position: int) -> State:
        return {name: values[position].clone() for name, values in self.state_dict().items()}

    def restore(self, snapshots: Sequence[State]) -> None:
        names = self.state_dict()
        self.load_state_dict({name: torch.stack([s[name] for s in snapshots]) for name in names})

    def keep(self, positions: Sequence[int]) -> None:
        self.members = [self.members[position] for position in positions]
        self.noise.keep(positions)
        for parameter in self.parameters():
            parameter.grad = None
            parameter.data = parameter.data[list(positions)]

    def as_layers(self, dropout: Callable[[nn.Linear], nn.Module]) -> nn.Sequential:
        """The first member, as plain layers under the names of their rates."""
        network, parts = nn.Sequential(), self.weights[0].detach().split(self.sizes)
        for depth, (name, shape) in enumerate(zip(self.layers, self.shapes, strict=True)):
            if depth:
                network.add_module(f"activation{depth}", ACTIVATIONS[self.activation]())
            layer = nn.Linear(*shape[::-1])
            layer.load_state_dict(
                {"weight": parts[2 * depth].view(shape), "bias": parts[2 * depth + 1]}
            )
            network.add_module(name, dropout(layer))
        return network

    def _dropout(self, rows: int, masks: Masks) -> Iterator[tuple[Tensor, Tensor]]:
        """Per layer, the mask (members, features, rows) and 1 / (1 - p) (members, 1, 1)."""
        fan_ins = [fan_in for _, fan_in in self.shapes]
        draws = self.noise.draw(sum(fan_ins) * rows).to(self.logits.device)
        logits = self.logits if masks == "relaxed" else self.logits.detach()
        logits = logits.T[:, :, None, None]
        per_layer = draws.unflatten(1, (-1, rows)).split(fan_ins, dim=1)
        for own, logit, scale in zip(per_layer, logits, inverse_keep(logits), strict=True):
            if masks == "relaxed":
                yield relaxed_keep(logit, logistic(own, logit.dtype), self.temperature), scale
            else:
                yield bernoulli_keep(own, logit), scale

    def _noise(self, purpose: str) -> Noise:
        return Noise([member.seed_for(purpose) for member in self.members])

    def _initial(self, member: Member) -> Tensor:
        """Weights and biases as `nn.Linear` draws them: uniform within 1 / sqrt(fan_in)."""
        bounds = [fan_in**-0.5 for _, fan_in in self.shapes for _ in ("weight", "bias")]
        uniform = np.random.default_rng(member.seed_for("weights")).uniform(-1, 1, sum(self.sizes))
        return torch.from_numpy(uniform * np.repeat([*bounds, 0.0], self.sizes))
