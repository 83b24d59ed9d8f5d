"""Turns crops of 8-bit images into a training batch, mostly on the device that trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pixel_unshuffle

from datamodules.core.datamodule import Batch
from datamodules.core.transfer import pinned
from datamodules.images.files import Pixels
from datamodules.images.jitter import brighten, zoomed_images, zoomed_masks


def normalise(levels: Tensor) -> Tensor:
    """Map floats from 0 to 255 to the networks' range of -2 to 2, in place, and return them."""
    return levels.div_(64).sub_(2)


class Crop(NamedTuple):
    """A part of one frame, before it is zoomed and brightened."""

    pixels: Pixels
    """The pixels, shaped (height, width, planes): red, green, blue, and any mask."""
    label: int | None
    """The frame's class, if it has no mask."""
    features: NDArray[np.float16] | None
    """The backbone's features, shaped (rows of cells, columns of cells, channels)."""
    brightness: float
    """The factor that its brightness is to be multiplied by."""


@dataclass(frozen=True)
class Crops:
    """A batch on the host. It is still in bytes, which are a quarter as much to copy as floats."""

    planes: list[Tensor]
    """Tensors shaped (crops, planes, height, width): one in all if the crops have the same size,
    and otherwise one for each crop."""
    labels: Tensor | None
    features: Tensor | None
    brightness: Tensor | None
    side: int | None
    """The size that crops are zoomed to."""

    @classmethod
    def gather(cls, crops: Sequence[Crop], side: int | None, device: torch.device) -> Self:
        """Copy the crops into memory from which this device can read them."""

        def tensor(values: NDArray[Any]) -> Tensor:
            return pinned(torch.from_numpy(values), device)

        has_one_size = len({crop.pixels.shape for crop in crops}) == 1
        groups = [crops] if has_one_size else [[crop] for crop in crops]
        # Plane by plane, since copying runs of three bytes is several times slower.
        planes = [
            tensor(np.array([crop.pixels.transpose(2, 0, 1) for crop in group])) for group in groups
        ]
        labels = [crop.label for crop in crops if crop.label is not None]
        features = [crop.features for crop in crops if crop.features is not None]
        factors = np.array([crop.brightness for crop in crops])
        return cls(
            planes=planes,
            labels=tensor(np.array(labels, np.int64)) if labels else None,
            features=tensor(np.array(features)) if features else None,
            brightness=None if (factors == 1).all() else tensor(factors),
            side=side,
        )

    def finish(self, device: torch.device) -> Batch:
        """Copy the batch to the device, and there zoom, brighten and normalise it."""

        def sent(tensor: Tensor) -> Tensor:
            return tensor.to(device, non_blocking=True)

        planes = [sent(each) for each in self.planes]
        images = self._joined([each[:, :3] for each in planes], zoomed_images)
        x = images.to(torch.get_default_dtype())
        if self.brightness is not None:
            brighten(x, sent(self.brightness).to(x.dtype))
        normalise(x)
        if self.features is not None:
            features = sent(self.features).to(x.dtype)
            colours = pixel_unshuffle(x, x.shape[2] // features.shape[1])
            x = torch.cat([features, colours.permute(0, 2, 3, 1)], 3)
        else:
            x = torch.stack(x.unbind(1), 3)
        x = x.permute(0, 3, 1, 2)  # The channels are last in memory, as fast convolutions want.
        if self.labels is not None:
            return x, sent(self.labels)
        return x, self._joined([each[:, 3] for each in planes], zoomed_masks).long()

    def _joined(self, parts: list[Tensor], zoomed: Callable[[Tensor, int], Tensor]) -> Tensor:
        """Join the parts into one batch, zooming those that do not have the final size."""
        side = self.side
        return torch.cat([zoomed(p, side) if side and p.shape[-1] != side else p for p in parts])
