"""A segmentation dataset: frames with a label for each pixel, read as they are needed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from datamodules.base import VOID, Dataset, Facts, Loading
from datamodules.errors import InputError
from datamodules.seeding import Member

if TYPE_CHECKING:
    from datamodules.stacked import StackDataModule

Pixels = NDArray[np.uint8]


class Frame(Protocol):
    def read(self) -> tuple[Pixels, Pixels]:
        """The image (height, width, 3), and its mask of class indices and `VOID`."""


@dataclass(frozen=True, eq=False)
class Scenes(Dataset):
    """Frames of one size, in a split that all seeds share."""

    train: tuple[Frame, ...]
    validation: tuple[Frame, ...]
    test: tuple[Frame, ...]
    classes: tuple[str, ...]
    digest: str

    @property
    def frames(self) -> tuple[Frame, ...]:
        return self.train + self.validation + self.test

    @cached_property
    def facts(self) -> Facts:
        return Facts(
            task="segmentation",
            digest=self.digest,
            inputs=3,
            classes=self.classes,
            train_rows=len(self.train),
            validation_rows=len(self.validation),
            test_rows=len(self.test),
            fixed_split=True,
        )

    def check(self, loading: Loading) -> None:
        view = loading.view
        height, width = self.train[0].read()[1].shape
        if view.size:
            width, height = view.size
        if view.crop and view.crop > min(width, height):
            raise InputError(f"images.crop={view.crop} does not fit frames of {width} x {height}.")
        if view.backbone and any(n % view.backbone.cell for n in (width, height, view.crop or 0)):
            raise InputError(
                f"backbone.cell={view.backbone.cell} must divide images.crop and both sides of "
                f"the frames, {width} x {height}."
            )

    def prepare(self, loading: Loading) -> float:
        from datamodules.frame_cache import FrameCache

        cache = FrameCache(self, loading.view)
        try:
            return cache.fill()
        except OSError as error:
            raise InputError(
                f"Cannot fill the cache {cache.folder}: {error}. Set STUDY_CACHE_DIR to a folder "
                "that can be written to."
            ) from error

    def sample(self, count: int) -> Self:
        parts = {name: getattr(self, name)[:count] for name in ("train", "validation", "test")}
        return replace(self, **parts, digest=f"{self.digest}:{count}")

    def datamodule(self, members: Sequence[Member], loading: Loading) -> "StackDataModule":
        from datamodules.scenes_module import ScenesDataModule  # Lightning is slow to import.

        return ScenesDataModule(self, members, loading)


def checked_mask(labels: Pixels, classes: int, void: int, origin: object) -> Pixels:
    """The mask with `VOID` for its own void label. Any other label must be a class."""
    if labels.ndim != 2:
        raise InputError(f"{origin} is a colour image, not a mask of class indices.")
    if (strange := labels[(labels >= classes) & (labels != void)]).size:
        raise InputError(
            f"{origin} holds the label {strange[0]}, but the classes are 0 to {classes - 1} and "
            f"void is {void}."
        )
    return np.where(labels == void, np.uint8(VOID), labels).astype(np.uint8)
