"""A dataset of images to classify or to segment, which are read as they are needed."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from datamodules.core.corruptions import LEVELS
from datamodules.core.dataset import Dataset
from datamodules.core.descriptions import DatasetInfo, LoaderSettings
from datamodules.core.errors import InputError
from datamodules.core.limits import check_limit
from datamodules.core.seeding import Member
from datamodules.images.files import Window
from datamodules.images.frame_cache import Frame, FrameCache

if TYPE_CHECKING:
    from datamodules.core.test_set import TestSet
    from datamodules.images.datamodule import ImageDataModule

ImageTask = Literal["segmentation", "classification"]
_EXAMPLES = 3
"""The number of test images whose predicted masks the report shows."""


@dataclass(frozen=True, eq=False)
class ImageSet(Dataset):
    """A dataset of images with classes or masks, in one split that all seeds share.

    Each example is a `Frame`, such as a `LabelledImage` or a `MaskedImage`. Frames may differ in
    size. They are resized once, into a cache on disk.

    Example:
        >>> @dataclass(frozen=True)
        ... class Square:
        ...     label: int
        ...     files = ()
        ...
        ...     def read(self):
        ...         return np.full((16, 16, 3), 255 * self.label, np.uint8), self.label
        >>> frames = tuple(Square(number % 2) for number in range(10))
        >>> images = ImageSet(
        ...     train=frames[:6],
        ...     validation=frames[6:8],
        ...     test=frames[8:],
        ...     classes=("black", "white"),
        ...     digest="squares-v1",
        ...     size=(16, 16),
        ...     task="classification",
        ... )
        >>> images.info.rows
        10
    """

    train: tuple[Frame, ...]
    """The training frames."""
    validation: tuple[Frame, ...]
    """The validation frames."""
    test: tuple[Frame, ...]
    """The test frames."""
    classes: tuple[str, ...]
    """The names of the classes, in the order of their indices."""
    digest: str
    """A string that changes whenever the frames or their split do, such as their `files_digest`.
    Stored results and cached frames are reused only while it stays the same."""
    size: tuple[int, int]
    """The width and height that all frames are resized to, unless `images.size` is set."""
    task: ImageTask = "segmentation"
    """Whether each frame has a mask or one class."""
    notes: tuple[str, ...] = ()
    window: Window | None = None
    """The values of 16-bit images that its frames read as black and white, for saved models."""
    may_be_mirrored: bool = True
    description: dict[str, Any] | None = None
    """The JSON that `digest` was computed from. Only a user's folders have one."""

    @property
    def frames(self) -> tuple[Frame, ...]:
        """The training, validation and test frames, in that order."""
        return self.train + self.validation + self.test

    @property
    def shifts(self) -> tuple[str, ...]:
        return tuple(LEVELS)

    @cached_property
    def info(self) -> DatasetInfo:
        return DatasetInfo(
            task=self.task,
            digest=self.digest,
            inputs=3,
            classes=self.classes,
            train_rows=len(self.train),
            validation_rows=len(self.validation),
            test_rows=len(self.test),
            fixed_split=True,
            layout="images",
        )

    def check(self, loading: LoaderSettings) -> None:
        transforms = loading.transforms
        width, height = transforms.size or self.size
        size = f"{width} x {height}"
        check_limit("pixels in an image", width * height, "images.size")
        if transforms.crop and self.task == "classification":
            raise InputError("images.crop is for segmentation. Images to classify stay whole.")
        if transforms.crop and transforms.crop > min(width, height):
            raise InputError(f"images.crop={transforms.crop} does not fit frames of {size}.")
        if transforms.zoom > 1 and not transforms.crop:
            raise InputError("images.zoom changes the scale of crops, so it needs images.crop.")
        if transforms.backbone and max(transforms.zoom, transforms.brightness) > 1:
            raise InputError(
                "A backbone's features are computed once, so images.zoom and images.brightness "
                "must be 1."
            )
        sides = width, height, transforms.crop or 0
        if transforms.backbone and any(side % transforms.backbone.cell for side in sides):
            raise InputError(
                f"backbone.cell={transforms.backbone.cell} must divide images.crop and both sides "
                f"of the frames, {size}."
            )

    def prepare(self, loading: LoaderSettings) -> float:
        cache = self._cache(loading)
        try:
            return cache.fill()
        except OSError as error:
            raise InputError(
                f"Cannot fill the cache {cache.folder}: {error}. Set STUDY_CACHE_DIR to a folder "
                "that can be written to."
            ) from error

    def fingerprint(self) -> str:
        return files_digest(path for frame in self.frames for path in frame.files)

    def sample(self, count: int) -> Self:
        return replace(
            self,
            train=self.train[:count],
            validation=self.validation[:count],
            test=self.test[:count],
            digest=f"{self.digest}:{count}",
        )

    def datamodule(self, member: Member, loading: LoaderSettings) -> "ImageDataModule":
        from datamodules.images.datamodule import ImageDataModule  # torch is slow to import.

        counts, segmenting = (len(self.train), len(self.validation)), self.task == "segmentation"
        return ImageDataModule(
            self._cache(loading), counts, segmenting, member, loading, self.window
        )

    def test_set(self, data: "ImageDataModule") -> "TestSet":
        from datamodules.core.datamodule import evenly_spaced
        from datamodules.core.test_set import TestSet

        numbers = np.arange(len(self.frames) - len(self.test), len(self.frames))
        examples = evenly_spaced(numbers, _EXAMPLES if data.segmenting else 0)
        pixels = data.cache.pixels
        return TestSet(
            batches=lambda: data.in_order(numbers),
            rows=np.arange(len(numbers)),
            files=[
                f"{path.parent.name}/{path.name}" for frame in self.test for path in frame.files[:1]
            ],
            shifted=lambda shift, severity: data.in_order(numbers, (shift, severity)),
            examples=lambda: ((pixels(n)[..., :3], data.batch_of_one(n)) for n in examples),
        )

    def _cache(self, loading: LoaderSettings) -> FrameCache:
        size = loading.transforms.size or self.size
        return FrameCache(self.frames, len(self.train), self.digest, size, loading.transforms)


def files_digest(paths: Iterable[Path]) -> str:
    """Return the SHA-256 of these files' contents, in this order."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb", buffering=0) as file:  # A buffer would double a small file's time.
            digest.update(file.read())
    return digest.hexdigest()
