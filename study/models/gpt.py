"""A small GPT (Radford et al. 2019), with nanoGPT's choices: no biases, and tied embeddings."""

import math

from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention

from datamodules.core.descriptions import Input
from study.core.specs import NetworkSpec
from study.dropout.conversion import rewire
from study.dropout.layers import FixedDropout
from study.dropout.wrapping import Choice
from study.models.network import DropoutFactory
from study.models.user_code import example_batch, start_of

_DEVIATION = 0.02


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, p: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, p
        self.inward = nn.Linear(width, 3 * width, bias=False)
        self.outward = nn.Linear(width, width, bias=False)
        self.output = nn.Dropout(p)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.inward(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        p = self.dropout if self.training else 0.0
        mixed = scaled_dot_product_attention(query, key, value, dropout_p=p, is_causal=True)
        output: Tensor = self.output(self.outward(mixed.transpose(1, 2).flatten(2)))
        return output


class Mlp(nn.Module):
    def __init__(self, width: int, p: float) -> None:
        super().__init__()
        self.inward = nn.Linear(width, 4 * width, bias=False)
        self.outward = nn.Linear(4 * width, width, bias=False)
        self.output = nn.Dropout(p)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.output(self.outward(gelu(self.inward(x))))
        return output


class Block(nn.Module):
    def __init__(self, width: int, heads: int, p: float) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width, bias=False) for _ in range(2))
        self.attention, self.mlp = Attention(width, heads, p), Mlp(width, p)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norms[0](x))
        output: Tensor = x + self.mlp(self.norms[1](x))
        return output


class Gpt(nn.Module):
    """A GPT, from tokens (rows, positions) to next-token logits (rows, positions, classes)."""

    def __init__(
        self, classes: int, context: int, width: int, depth: int, heads: int, p: float = 0.0
    ) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(classes, width), nn.Embedding(context, width)
        self.embedding = nn.Dropout(p)
        self.blocks = nn.Sequential(*(Block(width, heads, p) for _ in range(depth)))
        self.norm = nn.LayerNorm(width, bias=False)
        self.head = nn.Linear(width, classes, bias=False)
        self.head.weight = self.tokens.weight
        for name, weight in self.named_parameters():
            if "outward" in name:  # The residual stream adds up two such outputs a block.
                nn.init.normal_(weight, std=_DEVIATION / math.sqrt(2 * depth))
            elif weight.ndim == 2:
                nn.init.normal_(weight, std=_DEVIATION)

    def forward(self, x: Tensor) -> Tensor:
        states = self.embedding(self.tokens(x) + self.places.weight[: x.shape[1]])
        logits: Tensor = self.head(self.norm(self.blocks(states)))
        return logits


def build(spec: NetworkSpec, example: Input, _: DropoutFactory) -> nn.Module:
    """Build the model `gpt` with ordinary dropout, and convert that in place."""
    options = spec.settings.model
    network = Gpt(spec.outputs, example.shape[0], options.width, options.depth, options.heads)
    choice = Choice(where="in-place", tie=spec.settings.convert.tie)
    return rewire(network, FixedDropout, choice, example_batch(example, 1), start_of(spec))[0]
