"""Batches of images from the frame cache, with random crops, flips and jitter for training."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pixel_unshuffle

from datamodules.core.corruptions import corrupted
from datamodules.core.datamodule import HELDOUT_ORDER, TRAIN_ORDER, Batch, DataModule, Preprocessing
from datamodules.core.descriptions import Input, LoaderSettings
from datamodules.core.seeding import Member
from datamodules.core.splits import Indices
from datamodules.core.transfer import CPU, prepared_ahead
from datamodules.images.crops import Crop, Crops, normalise
from datamodules.images.files import Pixels, Window
from datamodules.images.frame_cache import FrameCache
from datamodules.images.jitter import random_factor

_EVALUATION_PIXELS = 100_000
"""The number of pixels in a batch for validation or testing."""
_MEMORY_BYTES = 32 * 2**20
"""The memory that one datamodule may keep frames in."""


class ImageDataModule(DataModule):
    """The batches of an `ImageSet` for one network.

    Inputs are shaped (frames, 3, height, width), with values from -2 to 2. Targets are classes
    shaped (frames,), or masks shaped (frames, height, width). With a backbone, an input is shaped
    (channels, height / cell, width / cell): the backbone's features, followed by each cell's own
    pixels, so that one tensor carries both.

    Args:
        cache: The resized frames.
        counts: How many of the cache's first frames train, and how many then validate.
        segmenting: Whether the targets are masks.
        member: The network that the batches are for.
        loading: The settings of the training, with its augmentations.
        window: The values of 16-bit images that were read as black and white, if any.
    """

    def __init__(
        self,
        cache: FrameCache,
        counts: tuple[int, int],
        segmenting: bool,
        member: Member,
        loading: LoaderSettings,
        window: Window | None,
    ) -> None:
        super().__init__(np.arange(counts[0]), np.arange(counts[0], sum(counts)), [member], loading)
        self.cache, self.segmenting, self.member = cache, segmenting, member
        self.transforms, self.window = loading.transforms, window
        self.cell = self.transforms.backbone.cell if self.transforms.backbone else 1
        self._in_memory: dict[int, Pixels] = {}
        self.train_targets = sum(map(cache.labelled, self.train_rows.tolist()))
        self.input = Input(tuple(self._example(0)[0].shape))

    def preprocessing(self) -> Preprocessing:
        tensors = {"window": torch.tensor(self.window)} if self.window else {}
        return Preprocessing(tensors, size=self.cache.size)

    def in_order(self, rows: Indices, shift: tuple[str, int] | None = None) -> Iterator[Batch]:
        """Yield batches of these whole frames, corrupted by a `shift` (name, severity) if given."""
        size = max(1, _EVALUATION_PIXELS // math.prod(self.cache.size))
        for first in range(0, len(rows), size):
            numbers = rows[first : first + size]
            yield _stacked(
                [self._shifted(n, *shift) if shift else self._example(n) for n in numbers]
            )

    def shown_share(self, step: int) -> float:
        crop = self._crop_side(step)
        return crop**2 / math.prod(self.cache.size) if crop else 1.0

    def batch_of_one(self, number: int) -> Batch:
        """Return one whole frame as a batch."""
        return _stacked([self._example(number)])

    def train_batches_on(self, device: torch.device, skip: int = 0) -> Iterator[Batch]:
        return self._batches_on(device, self.train_rows, self.loading.batch_size, TRAIN_ORDER, skip)

    def heldout_batches_on(self, device: torch.device, size: int, skip: int = 0) -> Iterator[Batch]:
        return self._batches_on(device, self.validation_subset, size, HELDOUT_ORDER, skip)

    def _batches_on(
        self, device: torch.device, rows: Indices, size: int, purpose: str, skip: int
    ) -> Iterator[Batch]:
        """Return a shuffled stream on the device. For a GPU, a thread reads the frames ahead."""

        def read(task: tuple[Indices, int]) -> Crops:
            batch_rows, step = task
            return self._crops(batch_rows, purpose, step, device)

        tasks = self._rows_by_step(rows, size, purpose, skip)
        batches = map(read, tasks) if device == CPU else prepared_ahead(read, tasks)
        return (crops.finish(device) for crops in batches)

    def batch_for_step(self, rows: Indices, purpose: str, step: int) -> Batch:
        return self._crops(rows, purpose, step, CPU).finish(CPU)

    def _crops(self, rows: Indices, purpose: str, step: int, device: torch.device) -> Crops:
        """Cut out a batch. Each step has its own generator, so a resumed training sees the same."""
        training, transforms = purpose == TRAIN_ORDER, self.transforms
        crop = self._crop_side(step) if training else transforms.crop
        jitter = (transforms.zoom, transforms.brightness) if training else (1, 1)
        stream = f"training {step}" if training else f"heldout {step}"
        generator = np.random.default_rng(self.member.seed_for(stream))
        crops = []
        for number in rows[0]:
            flipped = generator.random() < 0.5 and number < self.cache.flippable
            corner = generator.random(2)
            factors = (random_factor(most, generator) for most in jitter)
            crops.append(self._cut(number, flipped, crop, corner, *factors))
        return Crops.gather(crops, crop, device)

    def _crop_side(self, step: int) -> int | None:
        """Return the side of this training step's crops, or None if it uses whole frames."""
        cropped_steps = (1 - self.transforms.full_frames) * self.loading.steps
        return self.transforms.crop if step < cropped_steps else None

    def _shifted(self, number: int, shift: str, severity: int) -> Batch:
        shares = corrupted(self.cache.pixels(number)[..., :3] / 255, number, shift, severity)
        image, backbone = (255 * shares).round().astype(np.uint8), self.transforms.backbone
        features = backbone.features(image, self.transforms.mixed) if backbone else None
        return network_input(image, features), self._example(number)[1]

    def _pixels(self, number: int) -> Pixels:
        """Return a frame. Some stay in memory, since opening a file is slow for a small one."""
        if (pixels := self._in_memory.get(number)) is None:
            pixels = self.cache.pixels(number)
            if len(self._in_memory) * max(pixels.nbytes, 1024) < _MEMORY_BYTES:
                self._in_memory[number] = pixels
        return pixels

    def _example(self, number: int) -> Batch:
        """Return a whole frame as it is, with its target."""
        pixels = self._pixels(number)
        features = self.cache.features(number) if self.transforms.backbone else None
        target = np.array(pixels[..., 3] if self.segmenting else self.cache.label(number), np.int64)
        return network_input(pixels[..., :3], features), torch.from_numpy(target)

    def _cut(
        self,
        number: int,
        flipped: bool,
        crop: int | None,
        corner: Iterable[float],
        zoom: float,
        brightness: float,
    ) -> Crop:
        """Return a crop of one frame, which is aligned with the backbone's cells.

        `corner` holds two numbers from 0 to 1, which place the crop within the room that it has,
        from the top and from the left.
        """
        pixels, cell = self._pixels(number), self.cell
        if flipped:
            pixels = pixels[:, ::-1]
        cells = (slice(None),) * 2
        if crop:
            cut = min(round(crop / zoom), *pixels.shape[:2])
            rooms = ((side - cut) // cell + 1 for side in pixels.shape[:2])
            top, left = (int(share * room) for share, room in zip(corner, rooms, strict=True))
            cells = slice(top, top + crop // cell), slice(left, left + crop // cell)
            pixels = pixels[top * cell : top * cell + cut, left * cell : left * cell + cut]
        features = self.cache.features(number, flipped)[cells] if self.transforms.backbone else None
        label = None if self.segmenting else self.cache.label(number)
        return Crop(pixels, label, features, brightness)


def network_input(image: Pixels, features: NDArray[np.float16] | None) -> Tensor:
    """Return the input for an image (height, width, 3) and any features of a backbone.

    `ImageDataModule` describes its shape.
    """
    planes = torch.from_numpy(image.transpose(2, 0, 1).copy())
    x = normalise(planes.to(torch.get_default_dtype()))
    if features is None:
        return x
    colours = pixel_unshuffle(x, len(image) // len(features)).permute(1, 2, 0)
    tokens = torch.from_numpy(np.array(features)).to(x.dtype)
    return torch.cat([tokens, colours], 2).permute(2, 0, 1)


def _stacked(examples: Sequence[Batch]) -> Batch:
    """Stack examples into a batch with the channels last in memory, for fast convolutions."""
    x: Tensor = torch.stack([x.permute(1, 2, 0) for x, _ in examples]).permute(0, 3, 1, 2)
    return x, torch.stack([y for _, y in examples])
