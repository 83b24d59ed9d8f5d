"""A cache on disk of resized frames and their backbone features, which are computed only once."""

import hashlib
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from tqdm import tqdm

from datamodules.core.descriptions import VOID, Transforms
from datamodules.core.downloads import cache_directory
from datamodules.images.backbone import release_model
from datamodules.images.files import Pixels, Size, resized_image, resized_mask

_VERSION = 2  # Raise this when the files' content changes.
_LOG_SECONDS = 30  # Between two updates of the progress bar in a pipe or a log.


class Frame(Protocol):
    """One example of an `ImageSet`: any picklable object with `files` and `read`.

    `LabelledImage` and `MaskedImage`, in `datamodules.images.labels`, are frames that read image
    files. `ImageSet` has an example of a generated one.
    """

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that it reads, which workers compare. A generated frame has none."""

    def read(self) -> tuple[Pixels, Pixels | int]:
        """Return the image and its target. Each call must give the same.

        Returns:
            The image as 8-bit RGB, shaped (height, width, 3), at any size. Then the index of its
            class as an `int`, or an 8-bit mask shaped (height, width) of class indices and `VOID`.
        """


class FrameCache:
    """A folder with the resized pixels, the label and any backbone features of each frame.

    Args:
        frames: The training, validation and test frames, which are numbered in that order.
        training: The number of training frames.
        digest: The dataset's digest, which with the settings names the folder.
        size: The width and height that frames are resized to.
        transforms: The backbone, the image processor, and whether frames are mirrored.
    """

    def __init__(
        self,
        frames: Sequence[Frame],
        training: int,
        digest: str,
        size: Size,
        transforms: Transforms,
    ) -> None:
        self.frames, self.size, self.transforms = frames, size, transforms
        self.flippable = training if transforms.flip else 0
        """The frames before this number may be mirrored."""
        features = transforms.backbone and (
            transforms.backbone.digest,
            transforms.flip,
            transforms.mixed,
        )
        if transforms.processor:
            digest += repr(transforms.processor)
        key = hashlib.sha256(repr((_VERSION, digest, size, features)).encode())
        self.folder = cache_directory() / "frames" / key.hexdigest()[:24]

    def fill(self) -> float:
        """Add the missing frames, and return the seconds that the backbone took, now or earlier."""
        self.folder.mkdir(parents=True, exist_ok=True)
        numbers = range(len(self.frames))
        with FileLock(self.folder / ".lock"):
            missing = [number for number in numbers if not self._path(number, "json").exists()]
            label = "Backbone features" if self.transforms.backbone else "Reading frames"
            if missing:  # A bar takes a semaphore, which a stopped worker would be blamed for.
                every = 0.1 if sys.stderr.isatty() else _LOG_SECONDS
                bar = tqdm(
                    missing, label, unit="frame", leave=False, mininterval=every, delay=every + 2
                )
                for number in bar:
                    self._make(number)
            release_model()
        return float(sum(self._summary(number)["seconds"] for number in numbers))

    def labelled(self, number: int) -> int:
        """Return a frame's number of targets: its labelled pixels, or 1 if it has a class."""
        return int(self._summary(number)["labelled"])

    def label(self, number: int) -> int:
        """Return the class of a frame that has no mask."""
        return int(self._summary(number)["label"])

    def pixels(self, number: int) -> Pixels:
        """Return a frame shaped (height, width, planes): red, green, blue, and any mask."""
        pixels: Pixels = np.load(self._path(number, "pixels.npy"))
        return pixels

    def features(self, number: int, flipped: bool = False) -> NDArray[np.float16]:
        """Return a frame's features, memory-mapped so that a crop reads only its own rows."""
        path = self._path(number, "flipped.npy" if flipped else "features.npy")
        features: NDArray[np.float16] = np.load(path, mmap_mode="r")
        return features

    def _make(self, number: int) -> None:
        image, target = self.frames[number].read()
        if self.transforms.processor:
            image = self.transforms.processor.resized(image)
        image = resized_image(image, self.size)
        planes = [image]
        if isinstance(target, int):
            summary = {"labelled": 1, "label": target}
        else:
            planes.append(resized_mask(target, self.size))
            summary = {"labelled": int((planes[1] != VOID).sum())}
        np.save(self._path(number, "pixels.npy"), np.dstack(planes))
        seconds = 0.0
        if backbone := self.transforms.backbone:
            views = {"features.npy": image}
            # A transformer's features of a mirrored frame are not the mirrored features.
            if number < self.flippable:
                views["flipped.npy"] = image[:, ::-1]
            start = time.perf_counter()
            for name, pixels in views.items():
                np.save(self._path(number, name), backbone.features(pixels, self.transforms.mixed))
            seconds = time.perf_counter() - start
        # Written last and renamed, so that it vouches for the frame's other files.
        partial = self._path(number, "partial")
        partial.write_text(json.dumps({**summary, "seconds": seconds}))
        partial.replace(self._path(number, "json"))

    def _summary(self, number: int) -> Any:
        return json.loads(self._path(number, "json").read_bytes())

    def _path(self, number: int, suffix: str) -> Path:
        return self.folder / f"{number}.{suffix}"
