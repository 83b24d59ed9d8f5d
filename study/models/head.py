"""A dropout head on a frozen backbone's features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from datamodules.core.descriptions import Input
from study.core.specs import NetworkSpec
from study.models.dilated import DenseBlock, conv_norm_relu
from study.models.network import DropoutFactory
from study.models.upsampling import upsampled

_STRIDE = 3  # The head decides on a grid this fine, for things thinner than a token.


class Detail(nn.Module):
    """A branch that finds lines and outlines in the frame, given the head's view of the scene."""

    def __init__(self, width: int, scene: int, classes: int, dropout: DropoutFactory) -> None:
        super().__init__()
        self.stem = conv_norm_relu(3, width, 5, _STRIDE)
        self.dense = DenseBlock(width + scene, max(1, width // 2), (1, 2, 1), dropout)
        self.classifier = nn.Conv2d(self.dense.outputs, classes, 1)

    def forward(self, lines: Tensor, scene: Tensor) -> Tensor:
        """Return corrections to the logits, given the output of `stem` for the frame."""
        if lines.shape[2:] != scene.shape[2:]:
            lines = functional.interpolate(lines, scene.shape[2:])
        logits: Tensor = self.classifier(self.dense(torch.cat([lines, scene], dim=1)))
        return logits


class Frame(nn.PixelShuffle):
    """The reassembly of a frame from its cells. As a module, it can run once for all samples."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.contiguous(memory_format=torch.channels_last))


class Head(nn.Module):
    """A head that segments from a backbone's features, and sharpens edges with the frame's pixels.

    Its input is the features followed by each cell's pixels, as ImageDataModule packs them.
    """

    def __init__(
        self,
        width: int,
        cell: int,
        inputs: int,
        classes: int,
        dropout: DropoutFactory,
        detail: int = 0,
    ) -> None:
        super().__init__()
        self.frame, self.split = Frame(cell), max(1, round(cell / _STRIDE))
        self.channels = [inputs - 3 * cell**2, 3 * cell**2]
        coarse, fine = 2 * width, max(2, width // 4)
        self.features = dropout(nn.Conv2d(self.channels[0], coarse, 1, bias=False))
        self.context = dropout(nn.Conv2d(coarse, coarse, 3, padding=1, bias=False))
        self.unfold = dropout(nn.Conv2d(coarse, fine * self.split**2, 1, bias=False))
        self.edges = nn.Conv2d(3, fine // 2, 5, _STRIDE, padding=1, bias=False)
        self.refine = dropout(nn.Conv2d(fine + fine // 2, fine, 3, padding=1, bias=False))
        self.classifier = nn.Conv2d(fine, classes, 1)
        self.shortcut = dropout(nn.Conv2d(coarse, classes * self.split**2, 1, bias=False))
        widths = (coarse, coarse, fine, fine // 2, fine)
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels) for channels in widths)
        self.detail = Detail(detail, fine, classes, dropout) if detail else None

    def forward(self, x: Tensor) -> Tensor:
        features, cells = x.split(self.channels, dim=1)
        image = self.frame(cells)

        def activated(number: int, values: Tensor) -> Tensor:
            return torch.relu_(self.norms[number](values))

        # These come before any dropout, so that all samples of a frame can share them.
        edges = activated(3, self.edges(image))
        lines = self.detail.stem(image) if self.detail else None
        x = activated(0, self.features(features))
        x = x + activated(1, self.context(x))
        rough = functional.pixel_shuffle(self.shortcut(x), self.split)
        x = activated(2, functional.pixel_shuffle(self.unfold(x), self.split))
        if x.shape[2:] != edges.shape[2:]:
            edges = functional.interpolate(edges, x.shape[2:], mode="bilinear")
        x = activated(4, self.refine(torch.cat([x, edges], dim=1)))
        logits = rough + self.classifier(x)
        if self.detail:
            logits = logits + self.detail(lines, x)
        logits = logits.to(image.dtype, memory_format=torch.contiguous_format)
        return upsampled(logits, image.shape[2:])


def build(spec: NetworkSpec, example: Input, dropout: DropoutFactory) -> nn.Module:
    """Build the model `pretrained-head`."""
    options, cell = spec.settings.model, spec.settings.backbone.cell
    return Head(options.width, cell, example.shape[0], spec.outputs, dropout, options.detail)
