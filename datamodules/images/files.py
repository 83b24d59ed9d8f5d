"""Finds and decodes image files, as cameras and other programs save them."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import TiffImageFile

from datamodules.core.errors import InputError
from datamodules.core.limits import LIMITS, check_limit

Pixels = NDArray[np.uint8]
"""An 8-bit image shaped (height, width, channels), or a mask shaped (height, width)."""
Size = tuple[int, int]
"""A width and a height."""
Window = tuple[int, int]
"""The values of a 16-bit image that become black and white."""

MAX_16_BIT = 65_535

_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".webp", ".avif"),
    *(".bmp", ".tif", ".tiff", ".gif", ".tga", ".ppm", ".pgm", ".pbm", ".pnm"),
)
_UNREADABLE = (
    *(".heic", ".heif", ".hif", ".jxl", ".exr", ".dcm"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
)
_SYSTEM_NAMES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__", "lost+found")
ORIENTATION_TAG = 0x0112
SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
"""The EXIF orientations that exchange an image's width and height."""
_SAMPLES_PER_PIXEL, _SUBFILE_TYPE = 0x0115, 0x00FE  # TIFF tags.
_PREVIEW_OR_MASK = 0b101  # The bits of the subfile type that mark a page as no image of its own.


class Header(NamedTuple):
    """The facts about an image file that are known without decoding it."""

    size: Size
    """The size once the EXIF orientation has been applied."""
    orientation: int
    """The EXIF orientation, which is 1 for an image that is stored upright."""
    pages: int
    """The number of images in the file, which is above 1 for a TIFF stack or an animation."""
    bands: int
    """The number of bands (channels) of a TIFF file, and 0 for any other format."""


def images_in(folder: Path) -> list[Path]:
    """List the images in a folder that the user has named, which must exist."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    return image_files(folder)


def image_files(folder: Path) -> list[Path]:
    """List the images in a folder and its subfolders by name, without hidden and system files."""
    if (folder / "study.json").exists():  # A study's figures are not data.
        return []
    found, unreadable = [], []
    for entry in _entries(folder):
        path = folder / entry.name
        if entry.is_dir():
            found += image_files(path)
        elif entry.name.lower().endswith(_SUFFIXES):
            found.append(path)
        elif entry.name.lower().endswith(_UNREADABLE):
            unreadable.append(path)
    converted = {path.with_suffix("") for path in found} if unreadable else set()
    for path in unreadable:
        if path.with_suffix("") not in converted:
            raise InputError(f"Cannot read {path}. Convert {path.suffix} files to JPEG or PNG.")
    return found


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as content:
            entries = [e for e in content if e.name[0] != "." and e.name not in _SYSTEM_NAMES]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    return sorted(entries, key=lambda entry: os.path.normcase(entry.name))


def read_header(path: Path) -> Header:
    """Return an image file's header."""
    with opened_image(path) as image:
        return header_of(image)


def header_of(image: Image.Image) -> Header:
    """Describe an image that has been opened, but not yet decoded."""
    orientation = image.getexif().get(ORIENTATION_TAG, 1) if "exif" in image.info else 1
    size = (image.height, image.width) if orientation in SIDEWAYS_ORIENTATIONS else image.size
    bands = getattr(image, "tag_v2", {}).get(_SAMPLES_PER_PIXEL, 0)
    return Header(size, orientation, _pages(image), bands)


def _pages(image: Image.Image) -> int:
    """Count the pages, without a phone's depth map or a TIFF's previews at lower resolution."""
    count: int = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if count == 1 or not isinstance(image, TiffImageFile):
        return count
    previews = 0
    for page in reversed(range(count)):  # It ends on the first page, which is read next.
        image.seek(page)
        if page > 0 and image.tag_v2.get(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK:
            previews += 1
    return count - previews


def high_depth_values(path: Path) -> NDArray[np.int32]:
    """Return the values of a grey image of more than 8 bits."""
    with opened_image(path) as image:
        return np.asarray(image).astype(np.int32)


def read_image(path: Path | BinaryIO, window: Window | None = None) -> Pixels:
    """Return an image upright and in 8-bit RGB. What is transparent becomes white."""
    with opened_image(path) as opened:
        return np.asarray(as_rgb(ImageOps.exif_transpose(opened), path, window))


def as_rgb(
    image: Image.Image, path: str | Path | BinaryIO, window: Window | None = None
) -> Image.Image:
    """Convert an image of any mode to 8-bit RGB. The path serves to name it in an error."""
    if image.mode == "F":
        raise InputError(f"{path} has floating-point pixels. Save it with 8 or 16 bits.")
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to white.
        low, high = window or (0, MAX_16_BIT)
        levels = (np.asarray(image).astype(np.int64) - low) * 255 // (high - low)
        image = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def resized_image(image: Pixels, size: Size) -> Pixels:
    """Return the image at this width and height, by bilinear interpolation."""
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))


def resized_mask(mask: Pixels, size: Size) -> Pixels:
    """Return the mask at this size, by nearest labels, since a blend of two would be a third."""
    return np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))


@contextmanager
def opened_image(path: str | Path | BinaryIO) -> Iterator[Image.Image]:
    """Open an image, and turn any failure to read or decode it into an InputError."""
    what = "pixels in an image"
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            check_limit(what, image.width * image.height, path)
            yield image
    except Image.DecompressionBombError:
        check_limit(what, LIMITS[what] + 1, path)
    except (OSError, SyntaxError) as error:
        raise InputError(f"Cannot read the image {path}: {error}.") from error
