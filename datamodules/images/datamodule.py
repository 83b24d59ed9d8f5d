"""Crops, flips and batches of frames, for a stack of one."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pixel_unshuffle

from datamodules.core.datamodule import Batch, Preprocessing, StackDataModule, evenly_spaced
from datamodules.core.dataset import Input, LoaderSettings
from datamodules.core.seeding import Member
from datamodules.images.files import Pixels
from datamodules.images.frame_cache import FrameCache
from datamodules.images.image_set import ImageSet

_EVALUATION_PIXELS = 100_000
_EXAMPLES = 3


class ImageDataModule(StackDataModule):
    """Inputs are (1, frames, 3, height, width), from -2 to 2, and targets lack the channel axis.

    With a backbone, an input is (channels, height / cell, width / cell): its features, followed
    by each cell's own pixels, so that one tensor carries both.
    """

    def __init__(
        self, scenes: ImageSet, members: Sequence[Member], loading: LoaderSettings
    ) -> None:
        super().__init__(members, loading)
        (self.member,) = members
        self.view = loading.view
        self.cache = FrameCache(scenes, loading.view)
        self.cell = self.view.backbone.cell if self.view.backbone else 1

        self.flippable = len(scenes.train) if self.view.flip else 0
        ends = np.cumsum([len(scenes.train), len(scenes.validation)])
        self.train_frames, self.validation_frames, self.test_frames = np.split(
            np.arange(len(scenes.frames)), ends
        )
        if loading.refit:
            self.train_frames = np.hstack([self.train_frames, self.validation_frames])
        self.train_targets = sum(map(self.cache.labelled, self.train_frames))
        self.segmenting = scenes.task == "segmentation"
        self.input = Input(tuple(self._example(0)[0].shape))

    def preprocessing(self) -> Preprocessing:
        return Preprocessing({}, size=self.cache.size)

    def train_batches(self, skip: int = 0) -> Iterator[Batch]:
        order = self.shuffled(self.train_frames[None], self.loading.batch_size, "order")
        cropped_steps = (1 - self.view.full_frames) * self.loading.steps
        for step, (frames,) in islice(enumerate(order), skip, None):
            crop = self.view.crop if step < cropped_steps else None
            yield self._augmented(frames, crop, f"training {step}")

    def heldout_batches(self, size: int, skip: int = 0) -> Iterator[Batch]:
        order = self.shuffled(self.validation_frames[None], size, "heldout order")
        for step, (frames,) in islice(enumerate(order), skip, None):
            yield self._augmented(frames, self.view.crop, f"heldout {step}")

    def val_dataloader(self) -> Iterator[Batch]:
        return self._in_order(evenly_spaced(self.validation_frames, self.loading.validation_rows))

    def test_dataloader(self) -> Iterator[Batch]:
        return self._in_order(list(self.test_frames))

    def examples(self) -> Iterator[tuple[Pixels, Batch]]:
        for number in evenly_spaced(self.test_frames, _EXAMPLES * self.segmenting):
            yield self.cache.pixels(number)[..., :3], _stacked([self._example(number)])

    def _in_order(self, frames: Sequence[int]) -> Iterator[Batch]:
        size = max(1, _EVALUATION_PIXELS // math.prod(self.cache.size))
        for first in range(0, len(frames), size):
            yield _stacked([self._example(number) for number in frames[first : first + size]])

    def _augmented(self, frames: Iterable[int], crop: int | None, purpose: str) -> Batch:
        """Each batch has its own generator, so a resumed training sees the same ones."""
        generator = np.random.default_rng(self.member.seed_for(purpose))
        examples = []
        for number in frames:
            flipped = generator.random() < 0.5 and number < self.flippable
            examples.append(self._example(number, flipped, crop, generator.random(2)))
        return _stacked(examples)

    def _example(
        self,
        number: int,
        flipped: bool = False,
        crop: int | None = None,
        corner: Iterable[float] = (0, 0),
    ) -> Batch:
        """`corner` places the crop, as shares of the room that it has, on the grid of cells."""
        pixels, cell = self.cache.pixels(number, flipped), self.cell
        cells = (slice(None),) * 2
        if crop:
            rooms = ((side - crop) // cell + 1 for side in pixels.shape[:2])
            top, left = (int(share * room) for share, room in zip(corner, rooms, strict=True))
            cells = slice(top, top + crop // cell), slice(left, left + crop // cell)
            pixels = pixels[top * cell : top * cell + crop, left * cell : left * cell + crop]
        features = self.cache.features(number, flipped)[cells] if self.view.backbone else None
        target = np.array(pixels[..., 3] if self.segmenting else self.cache.label(number), np.int64)
        return network_input(pixels[..., :3], features), torch.from_numpy(target)


def network_input(image: Pixels, features: NDArray[np.float16] | None) -> Tensor:
    planes = torch.from_numpy(image.transpose(2, 0, 1).copy())
    x = planes.to(torch.get_default_dtype()).div_(64).sub_(2)
    if features is None:
        return x
    colours = pixel_unshuffle(x, len(image) // len(features)).permute(1, 2, 0)
    return torch.cat([torch.from_numpy(np.array(features)).to(x.dtype), colours], 2).permute(
        2, 0, 1
    )


def _stacked(examples: Sequence[Batch]) -> Batch:
    """With the channels last in memory, as fast convolutions want them."""
    x: Tensor = torch.stack([x.permute(1, 2, 0) for x, _ in examples]).permute(0, 3, 1, 2)
    return x[None], torch.stack([y for _, y in examples])[None]
