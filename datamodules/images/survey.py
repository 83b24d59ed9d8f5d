"""Decodes each of a user's images once, for all that must be known before they are split."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from tqdm import tqdm

from datamodules.core.errors import InputError
from datamodules.images import files
from datamodules.images.files import Header

_THUMBNAIL = (8, 8)
_DRAFT = (128, 128)
"""A JPEG decodes several times faster at a reduced size, which is at least this."""
_COLOUR_WEIGHT = 2.0
_SECONDS_BEFORE_PROGRESS = 5


class Surveyed(NamedTuple):
    """What one image file holds."""

    header: Header
    brightness: bytes
    """Its 8 x 8 thumbnail as float32, so that a small detail still tells two large images apart."""
    colour: tuple[int, int, int]
    """Its mean red, green and blue."""
    deep_range: tuple[int, int] | None
    """The lowest and highest value, if it is a grey image of more than 8 bits."""


def survey(paths: Sequence[Path]) -> list[Surveyed]:
    """Survey the images, and refuse any that cannot be read as a picture without loss."""
    progress = tqdm(
        paths,
        "Reading images",
        unit="image",
        leave=False,
        disable=None,
        delay=_SECONDS_BEFORE_PROGRESS,
    )
    return [_survey_one(path) for path in progress]


def thumbnails_of(surveyed: Sequence[Surveyed]) -> NDArray[np.float32]:
    """Return a vector for each image, in grey levels, that hardly changes when it is copied."""
    brightness = np.frombuffer(b"".join(image.brightness for image in surveyed), np.float32)
    colours = np.array([image.colour for image in surveyed], np.float32)
    tints = _COLOUR_WEIGHT * np.diff(colours, axis=1)
    return np.hstack([brightness.reshape(len(surveyed), -1), tints])


def _survey_one(path: Path) -> Surveyed:
    with files.opened_image(path) as image:
        header = files.header_of(image)
        image.draft(None, _DRAFT)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            values = np.asarray(image)
            low, high = int(values.min()), int(values.max())
            # The dataset's range is not known yet, so each image is stretched to its own.
            stretched = (values.astype(np.float32) - low) * (255 / max(1, high - low))
            return Surveyed(header, _shrunk(Image.fromarray(stretched)), (0, 0, 0), (low, high))
        picture = files.as_rgb(image, path)
        if header.bands > 1:
            _refuse_lost_bands(image, header.bands, path)
        if image.has_transparency_data:
            _refuse_vanished_drawing(image, picture, path)
        mean_colour: Any = picture.resize((1, 1), Image.Resampling.BOX).getpixel((0, 0))
        return Surveyed(header, _shrunk(picture.convert("F")), mean_colour, None)


def _shrunk(grey: Image.Image) -> bytes:
    return grey.resize(_THUMBNAIL, Image.Resampling.BILINEAR).tobytes()


def _refuse_lost_bands(image: Image.Image, bands: int, path: Path) -> None:
    """Many programs mark a TIFF's fourth band as transparency, even if it holds infrared."""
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


def _refuse_vanished_drawing(image: Image.Image, picture: Image.Image, path: Path) -> None:
    if picture.getextrema() == ((255, 255),) * 3:
        least, most = image.convert("RGBA").getchannel("A").getextrema()
        if least != most:
            raise InputError(
                f"{path} is white on a transparent background, which is read as white too. Save "
                "the images on a dark background."
            )
