"""Image and mask files, as cameras and labelling tools save them."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import TiffImageFile

from datamodules.core.descriptions import VOID
from datamodules.core.errors import InputError
from datamodules.core.limits import LIMITS, check_limit

Pixels = NDArray[np.uint8]
Size = tuple[int, int]
"""Width and height."""
Window = tuple[int, int]
"""The values of a 16-bit image that become black and white."""

_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".webp", ".avif"),
    *(".bmp", ".tif", ".tiff", ".gif", ".tga", ".ppm", ".pgm", ".pbm", ".pnm"),
)
_UNREADABLE = (
    *(".heic", ".heif", ".hif", ".jxl", ".exr", ".dcm"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
)
_SYSTEM_NAMES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__", "lost+found")
_ORIENTATION, _SAMPLES_PER_PIXEL, _QUARTER_TURNS = 0x0112, 0x0115, (5, 6, 7, 8)
_SUBFILE_TYPE, _PREVIEW_OR_MASK = 0x00FE, 0b101


class Header(NamedTuple):
    size: Size
    """Upright."""
    orientation: int
    """As EXIF gives it; 1 for an image that is stored upright."""
    pages: int
    bands: int
    """Of a TIFF file, and 0 for any other."""


@dataclass(frozen=True)
class Legend:
    """What a mask's values mean. A value is an index, or a colour as 0xRRGGBB."""

    classes: tuple[int, ...]
    void: int | None
    colours: bool = False

    def show(self, value: int) -> str:
        return f"#{value:06x}" if self.colours else str(value)

    def labels(self, mask: Path) -> Pixels:
        values = mask_values(mask, self.colours)
        found, places = np.unique(values, return_inverse=True)
        meanings = {self.void: VOID} | {value: i for i, value in enumerate(self.classes)}
        if unknown := [value for value in found.tolist() if value not in meanings]:
            raise InputError(
                f"{mask} holds the label {self.show(unknown[0])}, but the classes are "
                f"{', '.join(map(self.show, self.classes))}"
                + ("." if self.void is None else f" and void is {self.show(self.void)}.")
            )
        return np.array([meanings[value] for value in found.tolist()], np.uint8)[places]


@dataclass(frozen=True)
class MaskedImage:
    image: Path
    mask: Path
    legend: Legend
    window: Window | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        return self.image, self.mask

    def read(self) -> tuple[Pixels, Pixels]:
        image, labels = read_image(self.image, self.window), self.legend.labels(self.mask)
        if orientation := turn_of_mask(read_header(self.image), self.mask):
            mask = Image.fromarray(labels)
            mask.getexif()[_ORIENTATION] = orientation
            labels = np.asarray(ImageOps.exif_transpose(mask))
        if image.shape[:2] != labels.shape:
            sizes = (f"{array.shape[1]} x {array.shape[0]}" for array in (labels, image))
            raise InputError("{} is {}, but its image is {}.".format(self.mask, *sizes))
        return image, labels


@dataclass(frozen=True)
class LabelledImage:
    image: Path
    label: int
    window: Window | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.image,)

    def read(self) -> tuple[Pixels, int]:
        return read_image(self.image, self.window), self.label


def images_in(folder: Path) -> list[Path]:
    """Of a folder that the user has named."""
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
    with opened_image(path) as image:
        return header_of(image)


def header_of(image: Image.Image) -> Header:
    """Describe an image that has been opened, but not yet decoded."""
    orientation = image.getexif().get(_ORIENTATION, 1) if "exif" in image.info else 1
    size = (image.height, image.width) if orientation in _QUARTER_TURNS else image.size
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
        previews += page > 0 and image.tag_v2.get(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK != 0
    return count - previews


def turn_of_mask(frame: Header, mask: Path) -> int | None:
    """The frame's orientation, unless the mask has its own, or its size shows it to be upright."""
    if frame.orientation not in range(2, 9):
        return None
    own = read_header(mask)
    is_upright = frame.orientation in _QUARTER_TURNS and own.size != frame.size[::-1]
    return None if own.orientation != 1 or is_upright else frame.orientation


def deep_plane(path: Path) -> NDArray[np.int32]:
    """Return the values of a grey image of more than 8 bits."""
    with opened_image(path) as image:
        return np.asarray(image).astype(np.int32)


def read_image(path: Path | BinaryIO, window: Window | None = None) -> Pixels:
    """Upright, in RGB. What is transparent becomes white, as viewers show it."""
    with opened_image(path) as opened:
        return np.asarray(as_rgb(ImageOps.exif_transpose(opened), path, window))


def as_rgb(
    image: Image.Image, path: str | Path | BinaryIO, window: Window | None = None
) -> Image.Image:
    """Convert an image of any mode to 8-bit RGB. The path serves to name it in an error."""
    if image.mode == "F":
        raise InputError(f"{path} has floating-point pixels. Save it with 8 or 16 bits.")
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to white.
        low, high = window or (0, 65_535)
        levels = (np.asarray(image).astype(np.int64) - low) * 255 // (high - low)
        image = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def palette_of(path: Path) -> dict[int, tuple[int, ...]]:
    """The colour of each index that the image uses, if it has a palette."""
    with opened_image(path) as image:
        if image.mode != "P":
            return {}
        colours = image.getpalette() or []
        return {i: tuple(colours[3 * i : 3 * i + 3]) for i in np.unique(np.asarray(image)).tolist()}


def mask_values(path: Path, colours: bool) -> NDArray[np.int32]:
    """A mask's colours or its indices. A grey that was saved as RGB counts as its index."""
    with opened_image(path) as opened:
        if opened.format == "JPEG":
            raise InputError(f"{path} is a JPEG, which blurs labels. Save the masks as PNG.")
        image = ImageOps.exif_transpose(opened)
        if not colours and len(image.getbands()) == 1:
            return np.asarray(image.convert("L") if image.mode == "1" else image).astype(np.int32)
        red, green, blue = np.asarray(image.convert("RGBA"), np.int32).transpose(2, 0, 1)[:3]
    if not colours and ((red != green) | (red != blue)).any():
        raise ColourMaskError(f"{path} is a colour image, not a mask of class indices.")
    return np.asarray(red << 16 | green << 8 | blue if colours else red)


class ColourMaskError(InputError):
    """A mask holds colours where indices were expected."""


def resized_image(image: Pixels, size: Size) -> Pixels:
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))


def resized_mask(mask: Pixels, size: Size) -> Pixels:
    """A mask takes its nearest labels, since a blend of two labels would be a third."""
    return np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))


@contextmanager
def opened_image(path: str | Path | BinaryIO) -> Iterator[Image.Image]:
    what = "pixels in an image"
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            check_limit(what, image.width * image.height, path)
            yield image
    except Image.DecompressionBombError:
        check_limit(what, LIMITS[what] + 1, path)
    except (OSError, SyntaxError) as error:
        raise InputError(f"Cannot read the image {path}: {error}.") from error
