"""What a look at some of a user's images and masks shows about all of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datamodules.core.errors import InputError
from datamodules.images import files
from datamodules.images.files import Legend, Window

_DARK = 16  # Of 255.
_FEW, _MANY = 10, 200


def window_of(paths: Sequence[Path], root: Path) -> Window | None:
    """For 16-bit images that would be nearly black, the values that they use."""
    if max(map(_brightness, _some(paths, _FEW))) >= _DARK:
        return None
    planes = (files.deep_plane(path) for path in _some(paths, _MANY))
    ends = {
        int(end) for plane in planes if plane is not None for end in (plane.min(), _peak(plane))
    }
    if len(ends) < 2:
        raise InputError(f"The images in {root} are nearly black. Scale them to use more bits.")
    return min(ends), max(ends)


def refuse_blends(masks: Sequence[Path], legend: Legend) -> None:
    """A value that interpolation made is rare, and always lies between a lower and a higher one."""
    from scipy.ndimage import maximum_filter, minimum_filter

    known = np.array(legend.classes)
    pixels, between = np.zeros((2, len(known)))
    for path in _some(masks, _FEW):
        values = files.mask_values(path, legend.colours)
        inside = (minimum_filter(values, 3) < values) & (values < maximum_filter(values, 3))
        places = np.searchsorted(known, values).ravel()
        pixels += np.bincount(places, minlength=len(known))
        between += np.bincount(places, inside.ravel(), len(known))
    blends = (between > 0.95 * pixels) & (between >= _FEW)
    if blends.any() and pixels[blends].sum() < 0.3 * pixels.sum():
        raise InputError(
            f"The masks in {masks[0].parent} hold {legend.show(known[blends][0])} only on edges "
            "between other values, as if they had been resized with interpolation. Resize them "
            "to the nearest pixel. If these are real labels, list them in `classes`."
        )


def loss_notes(headers: Sequence[files.Header]) -> list[str]:
    counts = {
        "Only the first page is read, of images that have more": sum(h.pages > 1 for h in headers),
        "Only three bands are read as colours, and a fourth at most as transparency, of TIFF files "
        "that have more": sum(header.bands > 3 for header in headers),
    }
    return [f"{loss}: {count:,}." for loss, count in counts.items() if count]


def _brightness(path: Path) -> float:
    """Of 255."""
    plane = files.deep_plane(path)
    return float(files.read_image(path).max() if plane is None else _peak(plane) / 257)


def _peak(plane: NDArray[Any]) -> int:
    """The largest value, but for a sensor's hot pixels. Three together are a spot."""
    from scipy.ndimage import rank_filter

    spots = int(rank_filter(plane, -3, size=3, mode="constant").max())
    return min(int(plane.max()), 2 * spots or int(plane.max()))


def _some(paths: Sequence[Path], count: int) -> Sequence[Path]:
    return paths[:: max(1, len(paths) // count)]
