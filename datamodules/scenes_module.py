"""Crops, flips and batches of frames, for a stack of one."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pixel_unshuffle

from datamodules.base import Loading
from datamodules.frame_cache import FrameCache
from datamodules.scenes import Pixels, Scenes
from datamodules.seeding import Member
from datamodules.stacked import Batch, StackDataModule

_EVALUATION_PIXELS = 100_000
_EXAMPLES = 3


class ScenesDataModule(StackDataModule):
    """Inputs are (1, frames, 3, height, width), from -2 to 2, and targets lack the channel axis.

    With a backbone, an input is (channels, height / cell, width / cell): its features, followed
    by each cell's own pixels, so that one tensor carries both.
    """

    def __init__(self, scenes: Scenes, members: Sequence[Member], loading: Loading) -> None:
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
        self.target_scale = [1.0]
        x, y = self._example(0)
        self.inputs, self.frame_pixels = len(x), y.numel()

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
        return self._in_order(_spaced(self.validation_frames, self.loading.validation_rows))

    def test_dataloader(self) -> Iterator[Batch]:
        return self._in_order(list(self.test_frames))

    def examples(self) -> Iterator[tuple[Pixels, Batch]]:
        for number in _spaced(self.test_frames, _EXAMPLES):
            yield self.cache.pixels(number)[..., :3], _stacked([self._example(number)])

    def _in_order(self, frames: Sequence[int]) -> Iterator[Batch]:
        size = max(1, _EVALUATION_PIXELS // self.frame_pixels)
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
        planes = torch.from_numpy(np.ascontiguousarray(pixels.transpose(2, 0, 1)))
        x = planes[:3].to(torch.get_default_dtype()).div_(64).sub_(2)
        if self.view.backbone:
            features = torch.from_numpy(np.array(self.cache.features(number, flipped)[cells]))
            colours = pixel_unshuffle(x, cell).permute(1, 2, 0)
            x = torch.cat([features.to(x.dtype), colours], dim=2).permute(2, 0, 1)
        return x, planes[3].long()


def _stacked(examples: Sequence[Batch]) -> Batch:
    """With the channels last in memory, as fast convolutions want them."""
    x: Tensor = torch.stack([x.permute(1, 2, 0) for x, _ in examples]).permute(0, 3, 1, 2)
    return x[None], torch.stack([y for _, y in examples])[None]


def _spaced(frames: Iterable[int], count: int) -> list[int]:
    """Neighbouring frames of a film are alike, so a few are taken from all along it."""
    numbers = list(frames)
    count = min(count, len(numbers))
    return [numbers[(2 * part + 1) * len(numbers) // (2 * count)] for part in range(count)]
