"""Bayesian SegNet (Kendall, Badrinarayanan, Cipolla 2015, arXiv 1511.02680)."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from datamodules.core.descriptions import Input
from study.core.specs import NetworkSpec
from study.models.network import DropoutFactory

_DEPTHS = (2, 2, 3, 3, 3)
_WIDTHS = (1, 2, 4, 8, 8)


class SegNet(nn.Module):
    """VGG-16's convolutions and their mirror image, joined only by the pooling indices.

    Dropout follows each of the three inner encoders and the three inner decoders, so it sits on
    the input of the stage that comes next. `width` is 64 in the paper.
    """

    def __init__(self, width: int, inputs: int, classes: int, dropout: DropoutFactory) -> None:
        super().__init__()
        self.encoders, self.decoders = nn.ModuleList(), nn.ModuleList()
        widths = [width * factor for factor in _WIDTHS]
        for level, (depth, wide) in enumerate(zip(_DEPTHS, widths, strict=True)):
            channels = [widths[level - 1] if level else inputs, *[wide] * depth]
            self.encoders.append(_stage(channels, dropout if level >= 3 else None))
        for level in reversed(range(len(widths))):
            channels = [widths[level]] * _DEPTHS[level] + ([widths[level - 1]] if level else [])
            self.decoders.append(_stage(channels, dropout if level >= 1 else None))
        self.classifier = nn.Conv2d(width, classes, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        poolings = []
        for encoder in self.encoders:
            x = encoder(x)
            size = x.shape[2:]
            x, indices = functional.max_pool2d(x, 2, ceil_mode=True, return_indices=True)
            poolings.append((indices, size))
        for decoder, (indices, size) in zip(self.decoders, poolings[::-1], strict=True):
            x = decoder(functional.max_unpool2d(x, indices, (2, 2), output_size=list(size)))
        logits: Tensor = self.classifier(x)
        return logits


def build(spec: NetworkSpec, example: Input, dropout: DropoutFactory) -> nn.Module:
    """Build the model `segnet`."""
    return SegNet(spec.settings.model.width, example.shape[0], spec.outputs, dropout)


def _stage(channels: list[int], dropout: DropoutFactory | None) -> nn.Sequential:
    """Return convolutions with BatchNorm and ReLU. Only the first one's input gets any dropout."""
    stage = nn.Sequential()
    for inputs, outputs in pairwise(channels):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
        stage.append(dropout(convolution) if dropout and not stage else convolution)
        stage.extend([nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])
    return stage
