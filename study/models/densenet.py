"""FC-DenseNet (Jégou et al. 2017, arXiv 1611.09326)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from datamodules.core.descriptions import Input
from study.core.specs import NetworkSpec
from study.models.network import DropoutFactory


class Shape(NamedTuple):
    """The sizes of an FC-DenseNet. Each layer adds `growth` channels to the stem's."""

    depths: tuple[int, ...]
    """Layers per dense block on the way down, the bottleneck last. The way up mirrors it."""
    growth: int
    stem: int = 48


SHAPES = {
    "densenet-small": Shape((1, 2, 2, 3), growth=16, stem=16),
    "densenet56": Shape((4, 4, 4, 4, 4, 4), growth=12),
    "densenet67": Shape((5, 5, 5, 5, 5, 5), growth=16),
    "densenet103": Shape((4, 5, 7, 10, 12, 15), growth=16),
}


class Unit(nn.Module):
    """Normalisation, ReLU, and a convolution with dropout."""

    def __init__(self, inputs: int, outputs: int, kernel: int, dropout: DropoutFactory) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(inputs)
        convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
        nn.init.kaiming_uniform_(convolution.weight, nonlinearity="relu")
        self.conv = dropout(convolution)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.conv(self.norm(x).relu_())
        return output


class DenseBlock(nn.ModuleList):
    """Units that each read the block's input and the outputs of all units before them."""

    def __init__(self, inputs: int, depth: int, growth: int, dropout: DropoutFactory) -> None:
        super().__init__(Unit(inputs + i * growth, growth, 3, dropout) for i in range(depth))
        self.new = depth * growth
        self.outputs = inputs + self.new

    def forward(self, x: Tensor) -> Tensor:
        """Return the input's channels, followed by the new ones."""
        for unit in self:
            x = torch.cat([x, unit(x)], dim=1)
        return x


class DenseNet(nn.Module):
    """Dense blocks on the way down and on the way up, joined by skip connections."""

    def __init__(self, shape: Shape, inputs: int, classes: int, dropout: DropoutFactory) -> None:
        super().__init__()
        # No dropout here: a dropped channel would be a third of the image.
        self.stem = nn.Conv2d(inputs, shape.stem, 3, padding=1)
        self.down = nn.ModuleList()
        channels, skips = shape.stem, []
        for depth in shape.depths[:-1]:
            block = DenseBlock(channels, depth, shape.growth, dropout)
            channels = block.outputs
            skips.append(channels)
            pool = Unit(channels, channels, 1, dropout)
            self.down.append(nn.ModuleDict({"dense": block, "pool": pool}))
        self.middle = block = DenseBlock(channels, shape.depths[-1], shape.growth, dropout)
        self.up = nn.ModuleList()
        self.carried: list[int] = []
        for depth, skip in zip(shape.depths[-2::-1], skips[::-1], strict=True):
            self.carried.append(block.new)  # Only a block's new channels go up.
            # What reads it has a bias already, and one here slows the CPU's kernel tenfold.
            unpool = nn.ConvTranspose2d(block.new, block.new, 3, stride=2, bias=False)
            block = DenseBlock(block.new + skip, depth, shape.growth, dropout)
            self.up.append(nn.ModuleDict({"unpool": unpool, "dense": block}))
        self.classifier = nn.Conv2d(block.outputs, classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.stem(x), []
        for stage in self.down:
            skips.append(stage.get_submodule("dense")(x))
            x = functional.max_pool2d(stage.get_submodule("pool")(skips[-1]), 2, ceil_mode=True)
        x = self.middle(x)
        for stage, carried, skip in zip(self.up, self.carried, skips[::-1], strict=True):
            x = stage.get_submodule("unpool")(_part(x, channels=slice(-carried, None)))
            x = _part(x, height=skip.shape[2], width=skip.shape[3])
            x = stage.get_submodule("dense")(torch.cat([x, skip], dim=1))
        logits: Tensor = self.classifier(x)
        return logits


def _part(
    maps: Tensor, channels: slice = slice(None), height: int | None = None, width: int | None = None
) -> Tensor:
    """Slice with the channels last, or the gradient would come back in the slower layout."""
    return maps.movedim(1, 3)[:, :height, :width, channels].movedim(3, 1)


def build(spec: NetworkSpec, example: Input, dropout: DropoutFactory) -> nn.Module:
    """Build the FC-DenseNet of the size that the model's name stands for."""
    network = DenseNet(SHAPES[spec.model], example.shape[0], spec.outputs, dropout)
    for unit in (module for module in network.modules() if isinstance(module, Unit)):
        unit.conv.drops_output = spec.settings.model.dropped == "outputs"
    return network
