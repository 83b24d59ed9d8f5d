"""A dense network that segments on a CPU: most of its layers work at a coarse scale, dilated."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from datamodules.core.descriptions import Input
from study.core.specs import NetworkSpec
from study.models.network import DropoutFactory
from study.models.upsampling import upsampled


def conv_norm_relu(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    """Return a convolution, BatchNorm and a ReLU, without dropout."""
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride + 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Unit(nn.Module):
    """Convolution, normalisation, ReLU and dropout, so each map is normalised and masked once."""

    def __init__(self, inputs: int, outputs: int, dilation: int, dropout: DropoutFactory) -> None:
        super().__init__()
        self.conv = dropout(nn.Conv2d(inputs, outputs, 3, 1, dilation, dilation, bias=False))
        self.conv.drops_output = True
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv.drop(self.norm(self.conv.layer(x)).relu_())


class DenseBlock(nn.ModuleList):
    """One unit for each dilation, which reads the input and the outputs of all units before it."""

    def __init__(
        self, inputs: int, growth: int, dilations: Sequence[int], dropout: DropoutFactory
    ) -> None:
        super().__init__(
            Unit(inputs + i * growth, growth, dilation, dropout)
            for i, dilation in enumerate(dilations)
        )
        self.outputs = inputs + len(dilations) * growth

    def forward(self, x: Tensor) -> Tensor:
        for unit in self:
            x = torch.cat([x, unit(x)], dim=1)
        return x


class DilatedDenseNet(nn.Module):
    """Dense blocks at a quarter, an eighth and a sixteenth of the frame's size, and a way back."""

    def __init__(self, width: int, inputs: int, classes: int, dropout: DropoutFactory) -> None:
        super().__init__()
        half, quarter = max(1, width // 2), max(1, width // 4)
        self.stem = nn.Sequential(
            conv_norm_relu(inputs, quarter, 3, 2), conv_norm_relu(quarter, half, 3, 2)
        )
        self.fine = DenseBlock(half, quarter, (1, 1), dropout)
        self.to_middle = conv_norm_relu(self.fine.outputs, width, 3, 2)
        self.middle = DenseBlock(width, half, (1, 2, 1), dropout)
        self.to_coarse = conv_norm_relu(self.middle.outputs, width + half, 1)
        self.coarse = DenseBlock(width + half, half, (1, 2, 4, 2, 4), dropout)
        self.from_coarse = conv_norm_relu(self.coarse.outputs, width, 1)
        self.from_middle = conv_norm_relu(self.middle.outputs, width, 1)
        self.merged = Unit(width, half, 1, dropout)
        self.from_fine = conv_norm_relu(self.fine.outputs, half, 1)
        self.refined = Unit(half, half, 1, dropout)
        self.classifier = nn.Conv2d(half, classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.fine(self.stem(x))
        middle = self.middle(self.to_middle(fine))
        coarse = self.coarse(self.to_coarse(avg_pool2d(middle, 2, ceil_mode=True)))
        middle = self.merged(self.from_middle(middle) + _sized(self.from_coarse(coarse), middle))
        fine = self.refined(self.from_fine(fine) + _sized(middle, fine))
        logits = self.classifier(fine).to(x.dtype, memory_format=torch.contiguous_format)
        # A loss on every pixel would take a third of the step, so training gets a quarter of them.
        return upsampled(logits, (x[..., 1::2, 1::2] if self.training else x).shape[2:])


def _sized(maps: Tensor, like: Tensor) -> Tensor:
    return interpolate(maps, like.shape[2:], mode="bilinear")


def build(spec: NetworkSpec, example: Input, dropout: DropoutFactory) -> nn.Module:
    """Build the model `densenet-dilated`."""
    return DilatedDenseNet(spec.settings.model.width, example.shape[0], spec.outputs, dropout)
