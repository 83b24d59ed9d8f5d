"""Images with their labels: a class for the whole image, or a mask with one for each pixel."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from datamodules.core.descriptions import VOID
from datamodules.core.errors import InputError
from datamodules.images.files import (
    ORIENTATION_TAG,
    SIDEWAYS_ORIENTATIONS,
    Header,
    Pixels,
    Window,
    opened_image,
    read_header,
    read_image,
)


@dataclass(frozen=True)
class Legend:
    """The meaning of a mask's values. A value is an index, or a colour as 0xRRGGBB.

    Example:
        >>> Legend(classes=(0x000000, 0xFF0000), void=None, colours=True).show(0xFF0000)
        '#ff0000'
    """

    classes: tuple[int, ...]
    """The value of each class, in the order of the classes."""
    void: int | None
    """The value of pixels that do not count, if there is one."""
    colours: bool = False
    """Whether the values are colours."""

    def show(self, value: int) -> str:
        """Return a value as the user would write it."""
        return f"#{value:06x}" if self.colours else str(value)

    def labels(self, mask: Path) -> Pixels:
        """Read a mask file as class indices and `VOID`, shaped (height, width)."""
        values = mask_values(mask, self.colours)
        found, places = np.unique(values, return_inverse=True)
        meanings = {self.void: VOID} | {value: i for i, value in enumerate(self.classes)}
        if unknown := [value for value in found.tolist() if value not in meanings]:
            void = "" if self.void is None else f" and void is {self.show(self.void)}"
            raise InputError(
                f"{mask} holds the label {self.show(unknown[0])}, but the classes are "
                f"{', '.join(map(self.show, self.classes))}{void}."
            )
        return np.array([meanings[value] for value in found.tolist()], np.uint8)[places]


@dataclass(frozen=True)
class MaskedImage:
    """A `Frame` for segmentation: an image file, and a mask file with its pixels' classes.

    Example::

        legend = Legend(classes=(0, 1, 2), void=255)
        frame = MaskedImage(Path("images/1.jpg"), Path("masks/1.png"), legend)
    """

    image: Path
    mask: Path
    legend: Legend
    window: Window | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        return self.image, self.mask

    def read(self) -> tuple[Pixels, Pixels]:
        image, labels = read_image(self.image, self.window), self.legend.labels(self.mask)
        if orientation := mask_orientation(read_header(self.image), self.mask):
            mask = Image.fromarray(labels)
            mask.getexif()[ORIENTATION_TAG] = orientation
            labels = np.asarray(ImageOps.exif_transpose(mask))
        if image.shape[:2] != labels.shape:
            raise InputError(
                f"{self.mask} is {labels.shape[1]} x {labels.shape[0]}, but its image is "
                f"{image.shape[1]} x {image.shape[0]}."
            )
        return image, labels


@dataclass(frozen=True)
class LabelledImage:
    """A `Frame` for classification: an image file, and the index of its class."""

    image: Path
    label: int
    window: Window | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.image,)

    def read(self) -> tuple[Pixels, int]:
        return read_image(self.image, self.window), self.label


def mask_orientation(frame: Header, mask: Path) -> int | None:
    """Return the EXIF orientation that a mask must take from its frame, or None.

    It takes none if it has its own, or if its size shows that it is upright already.
    """
    if frame.orientation not in range(2, 9):  # 1 is upright, and EXIF defines no others.
        return None
    own = read_header(mask)
    is_upright = frame.orientation in SIDEWAYS_ORIENTATIONS and own.size != frame.size[::-1]
    return None if own.orientation != 1 or is_upright else frame.orientation


def palette_of(path: Path) -> dict[int, tuple[int, ...]]:
    """Return the colour of each index that the image uses, or nothing if it has no palette."""
    with opened_image(path) as image:
        if image.mode != "P":
            return {}
        colours = image.getpalette() or []
        return {i: tuple(colours[3 * i : 3 * i + 3]) for i in np.unique(np.asarray(image)).tolist()}


def mask_values(path: Path, colours: bool) -> NDArray[np.int32]:
    """Return a mask's colours or indices. A grey that was saved as RGB counts as its index."""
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
