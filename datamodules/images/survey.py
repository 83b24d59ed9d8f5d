"""Decodes each of a user's images once, to check it and to make a thumbnail for finding copies."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from loky import ProcessPoolExecutor, cpu_count
from numpy.typing import NDArray
from PIL import Image, ImageOps
from tqdm import tqdm

from datamodules.core.errors import InputError
from datamodules.images import files
from datamodules.images.files import Header

THUMBNAIL_SIDE = 8
_LONGEST_DECODED_SIDE = 2048
"""A larger image is reduced before it is converted to floats, to bound the memory."""
_DRAFT = (128, 128)
"""A JPEG decodes several times faster at a reduced size, which is at least this."""
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
"""The share of red, green and blue in brightness, which lossy formats keep best (ITU-R 601)."""
_COLOUR_WEIGHT = 2.0
"""The weight of an image's overall tint in its vector, beside that of one thumbnail pixel."""
_SECONDS_BEFORE_PROGRESS = 5
_BATCH = 200  # The images in one task of a process.
_WORTH_PROCESSES = 4_000  # Fewer images are decoded sooner than processes start.
_MOST_PROCESSES = 8


class Surveyed(NamedTuple):
    """The facts that the survey found in one image file."""

    header: Header
    thumbnail: NDArray[np.float32]
    """The image at (8, 8, 3). It is not rounded, so a small detail still tells two images apart."""
    high_depth_range: tuple[int, int] | None
    """The lowest and highest value, if it is a grey image of more than 8 bits."""


_Batch = tuple[Sequence[Header], NDArray[np.float32], Sequence[tuple[int, int] | None]]


def survey(paths: Sequence[Path]) -> list[Surveyed]:
    """Survey the images, and refuse any that cannot be read as a picture without loss."""
    batches = [
        [str(path) for path in paths[start : start + _BATCH]]
        for start in range(0, len(paths), _BATCH)
    ]
    surveyed: list[Surveyed] = []
    with ExitStack() as stack:
        apply: Callable[..., Iterator[_Batch]] = map
        if len(paths) >= _WORTH_PROCESSES and cpu_count() > 1:
            # Decoding small images is mostly Python, so threads would only take turns.
            pool = ProcessPoolExecutor(min(cpu_count(), _MOST_PROCESSES))
            stack.callback(pool.shutdown, kill_workers=True)
            apply = pool.map
        progress = tqdm(
            total=len(paths),
            desc="Reading images",
            unit="image",
            leave=False,
            disable=None,
            delay=_SECONDS_BEFORE_PROGRESS,
        )
        stack.enter_context(progress)
        for headers, thumbnails, ranges in apply(_survey_batch, batches):
            surveyed += map(Surveyed, headers, thumbnails, ranges)
            progress.update(len(headers))
    return surveyed


def _survey_batch(paths: Sequence[str]) -> _Batch:
    """Return the thumbnails as one array, which passes between processes far faster than many."""
    headers, thumbnails, ranges = zip(*map(survey_one, paths), strict=True)
    return headers, np.stack(thumbnails), ranges


def thumbnails_of(surveyed: Sequence[Surveyed]) -> NDArray[np.float32]:
    """Return a vector for each image, in grey levels, that hardly changes when it is copied."""
    pixels = np.array([image.thumbnail for image in surveyed]).reshape(len(surveyed), -1, 3)
    tints = _COLOUR_WEIGHT * np.diff(pixels.mean(axis=1), axis=1)
    return np.hstack([pixels @ _LUMA, tints])


def survey_one(path: str | Path | BinaryIO) -> Surveyed:
    """Survey one image, and refuse it if reading it as RGB would lose a band or a drawing."""
    with files.opened_image(path) as image:
        header = files.header_of(image)
        image.draft(None, _DRAFT)
        if header.orientation != 1:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            values = np.asarray(image)
            low, high = int(values.min()), int(values.max())
            # The dataset's range is not known yet, so each image is stretched to its own.
            stretched = (values.astype(np.float32) - low) * (255 / max(1, high - low))
            return Surveyed(header, _shrunk(stretched[..., None]).repeat(3, axis=2), (low, high))
        picture = files.as_rgb(image, path)
        if header.bands > 1:
            _refuse_lost_bands(image, header.bands, path)
        if image.has_transparency_data:
            _refuse_vanished_drawing(image, picture, path)
        if max(picture.size) > _LONGEST_DECODED_SIDE:
            picture = picture.reduce(math.ceil(max(picture.size) / _LONGEST_DECODED_SIDE))
        pixels = np.frombuffer(picture.tobytes(), np.uint8).astype(np.float32)
        return Surveyed(header, _shrunk(pixels.reshape(picture.height, picture.width, 3)), None)


def _shrunk(pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Resize (height, width, bands) bilinearly. On small images Pillow takes thrice as long."""
    height, width, bands = pixels.shape
    rows = _resizing_weights(height) @ pixels.reshape(height, -1)
    return _resizing_weights(width) @ rows.reshape(THUMBNAIL_SIDE, width, bands)


@lru_cache(maxsize=1024)
def _resizing_weights(length: int) -> NDArray[np.float32]:
    """Return the matrix (8, length) that averages a line of pixels under triangular windows."""
    centres, places = ((np.arange(count) + 0.5) / count for count in (THUMBNAIL_SIDE, length))
    weights = np.maximum(0, 1 - np.abs(centres[:, None] - places) * min(THUMBNAIL_SIDE, length))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def _refuse_lost_bands(image: Image.Image, bands: int, path: str | Path | BinaryIO) -> None:
    """Refuse a TIFF with a band that RGB would lose.

    Many programs mark a fourth band as transparency, even if it holds infrared.
    """
    read = image.getbands()
    is_lost = bands > len(read) or "X" in read
    if "A" in read and not is_lost:
        alpha = np.asarray(image.getchannel("A"))
        is_lost = np.isin(alpha, (0, 255)).mean() < 0.5
    if is_lost:
        raise InputError(
            f"{path} has {bands} bands, but an image is read as red, green and blue. Save the "
            "three that matter, or load all of them with a LightningDataModule."
        )


def _refuse_vanished_drawing(
    image: Image.Image, picture: Image.Image, path: str | Path | BinaryIO
) -> None:
    if picture.getextrema() == ((255, 255),) * 3:
        least, most = image.convert("RGBA").getchannel("A").getextrema()
        if least != most:
            raise InputError(
                f"{path} is white on a transparent background, which is read as white too. Save "
                "the images on a dark background."
            )
