"""A small residual network that classifies images of any size."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from datamodules.core.descriptions import Input
from study.core.specs import NetworkSpec
from study.models.network import DropoutFactory


class Block(nn.Module):
    """A block that halves the image's size, and adds a residual convolution to the result."""

    def __init__(self, inputs: int, outputs: int, dropout: DropoutFactory) -> None:
        super().__init__()
        self.reduce = dropout(nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False))
        self.refine = dropout(nn.Conv2d(outputs, outputs, 3, padding=1, bias=False))
        self.norms = nn.ModuleList(nn.BatchNorm2d(outputs) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        # On some CPUs, torch's bfloat16 gradient of a strided convolution on one pixel is garbage.
        lone = min(x.shape[2:]) == 1 and x.dtype == torch.bfloat16
        with torch.autocast(x.device.type, enabled=False) if lone else nullcontext():
            x = self.reduce(x.float() if lone else x)
        x = self.norms[0](x).relu()
        return (x + self.norms[1](self.refine(x))).relu()  # type: ignore[no-any-return]


class Cnn(nn.Module):
    """A stem and two residual blocks, the last with `width` channels, under a linear head."""

    def __init__(self, width: int, inputs: int, outputs: int, dropout: DropoutFactory) -> None:
        super().__init__()
        stem, middle = max(1, width // 4), max(1, width // 2)
        # No dropout here: a dropped channel would be a third of the image.
        self.stem = nn.Sequential(
            nn.Conv2d(inputs, stem, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(stem),
            nn.ReLU(),
        )
        self.blocks = nn.Sequential(Block(stem, middle, dropout), Block(middle, width, dropout))
        self.classifier = dropout(nn.Linear(width, outputs))

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.blocks(self.stem(x)).mean((2, 3)))
        return logits


def build(spec: NetworkSpec, example: Input, dropout: DropoutFactory) -> nn.Module:
    """Build the model `cnn`."""
    return Cnn(spec.settings.model.width, example.shape[0], spec.outputs, dropout)
