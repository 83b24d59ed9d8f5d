"""Frames with a label for each pixel, or one for the whole, read as they are needed."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, Self

from datamodules.core.dataset import Dataset, DatasetInfo, LoaderSettings
from datamodules.core.errors import InputError
from datamodules.core.limits import check_limit
from datamodules.core.seeding import Member
from datamodules.images.files import Pixels

if TYPE_CHECKING:
    from datamodules.core.datamodule import StackDataModule


class Frame(Protocol):
    @property
    def files(self) -> tuple[Path, ...]: ...

    def read(self) -> tuple[Pixels, Pixels | int]:
        """The image (height, width, 3), and its class or its mask of classes and `VOID`."""


@dataclass(frozen=True, eq=False)
class ImageSet(Dataset):
    """Frames in a split that all seeds share."""

    train: tuple[Frame, ...]
    validation: tuple[Frame, ...]
    test: tuple[Frame, ...]
    classes: tuple[str, ...]
    digest: str
    size: tuple[int, int]
    """The width and height that all frames are brought to, unless the view has its own."""
    task: Literal["segmentation", "classification"] = "segmentation"
    notes: tuple[str, ...] = ()

    @property
    def frames(self) -> tuple[Frame, ...]:
        return self.train + self.validation + self.test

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
        view = loading.view
        width, height = view.size or self.size
        check_limit("pixels in an image", width * height, "images.size")
        if view.crop and self.task == "classification":
            raise InputError("images.crop is for segmentation. Images to classify stay whole.")
        if view.crop and view.crop > min(width, height):
            raise InputError(f"images.crop={view.crop} does not fit frames of {width} x {height}.")
        if view.backbone and any(n % view.backbone.cell for n in (width, height, view.crop or 0)):
            raise InputError(
                f"backbone.cell={view.backbone.cell} must divide images.crop and both sides of "
                f"the frames, {width} x {height}."
            )

    def prepare(self, loading: LoaderSettings) -> float:
        from datamodules.images.frame_cache import FrameCache

        cache = FrameCache(self, loading.view)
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
        parts = {name: getattr(self, name)[:count] for name in ("train", "validation", "test")}
        return replace(self, **parts, digest=f"{self.digest}:{count}")

    def datamodule(self, members: Sequence[Member], loading: LoaderSettings) -> "StackDataModule":
        from datamodules.images.datamodule import ImageDataModule  # Lightning is slow to import.

        return ImageDataModule(self, members, loading)


def files_digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        digest.update(path.read_bytes())
    return digest.hexdigest()
