"""Checks of a user's images and masks, for faults that would silently spoil a study."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datamodules.core.errors import InputError
from datamodules.core.names import counted
from datamodules.images import files
from datamodules.images.files import MAX_16_BIT, Window
from datamodules.images.labels import Legend, mask_values
from datamodules.images.survey import Surveyed

_DARK = 16
"""An image whose brightest value is below this, out of 255, is nearly black."""

_IMAGES_SAMPLED, _BRIGHTEST_IMAGES, _MASKS_SAMPLED = 200, 10, 10
"""The numbers of files that are read again for these checks."""
_BLEND_EDGE_SHARE, _FEWEST_BLEND_PIXELS = 0.95, 10
"""A blend lies between a lower and a higher value in this share of its pixels, and in this many."""
_LARGEST_BLEND_SHARE = 0.3
"""Blends cover less than this share of the masks. Otherwise they are real, thin classes."""


def window_of(paths: Sequence[Path], surveyed: Sequence[Surveyed], root: Path) -> Window | None:
    """Return the range of values to show from black to white, or None for the full 16 bits.

    Images of more than 8 bits need a window if they use under a sixteenth of the full range, or
    reach beyond it, as CT scans do. Images that would show nothing are refused.
    """
    pairs = zip(paths, surveyed, strict=True)
    ranges = {path: image.high_depth_range for path, image in pairs if image.high_depth_range}
    if not ranges:
        if all(
            files.read_image(path).max() < _DARK for path in _evenly_sampled(paths, _IMAGES_SAMPLED)
        ):
            raise InputError(f"The images in {root} are nearly black. Scale them to use more bits.")
        return None
    low = min(lowest for lowest, _ in ranges.values())
    brightest = sorted(ranges, key=lambda path: ranges[path][1], reverse=True)[:_BRIGHTEST_IMAGES]
    high = low
    for path in (*brightest, *_evenly_sampled(list(ranges), _IMAGES_SAMPLED)):
        if ranges[path][1] > high:
            high = max(high, _peak(files.high_depth_values(path)))
    if high == low:
        raise InputError(f"The images in {root} show nothing: all their values are {low}.")
    if low < 0 or high > MAX_16_BIT or high - low < _DARK / 255 * MAX_16_BIT:
        return low, high
    return None


def refuse_further_pages(paths: Sequence[Path], headers: Sequence[files.Header]) -> None:
    """Refuse stacks and animations, since all their pages but the first would be lost."""
    stacks = [path for path, header in zip(paths, headers, strict=True) if header.pages > 1]
    if stacks:
        raise InputError(
            f"{stacks[0]} has several pages or frames, but a file is read as one image. This "
            f"affects {counted(len(stacks), 'file')}. Save each page as a file and keep them "
            "together with `group`, or set pages=first to read only the first."
        )


def refuse_blends(masks: Sequence[Path], legend: Legend) -> None:
    """Refuse masks that were resized with interpolation, which blends labels into false ones.

    A blend is rare, and always lies between a lower and a higher value.
    """
    from scipy.ndimage import maximum_filter, minimum_filter

    known = np.array(legend.classes)
    pixels, between = np.zeros((2, len(known)))
    for path in _evenly_sampled(masks, _MASKS_SAMPLED):
        values = mask_values(path, legend.colours)
        inside = (minimum_filter(values, 3) < values) & (values < maximum_filter(values, 3))
        places = np.searchsorted(known, values).ravel()
        pixels += np.bincount(places, minlength=len(known))
        between += np.bincount(places, inside.ravel(), len(known))
    blends = (between > _BLEND_EDGE_SHARE * pixels) & (between >= _FEWEST_BLEND_PIXELS)
    if blends.any() and pixels[blends].sum() < _LARGEST_BLEND_SHARE * pixels.sum():
        raise InputError(
            f"The masks in {masks[0].parent} hold {legend.show(known[blends][0])} only on edges "
            "between other values, as if they had been resized with interpolation. Resize them "
            "to the nearest pixel. If these are real labels, list them in `classes`."
        )


def _peak(plane: NDArray[Any]) -> int:
    """Return the largest value, ignoring a sensor's hot pixels. Three adjacent ones do count."""
    from scipy.ndimage import rank_filter

    floor = min(0, int(plane.min()))
    heights = plane - floor
    highest = int(heights.max())
    highest_spot = int(rank_filter(heights, -3, size=3, mode="constant").max())
    if highest_spot == 0:
        return floor + highest
    return floor + min(highest, 2 * highest_spot)


def _evenly_sampled(paths: Sequence[Path], count: int) -> Sequence[Path]:
    return paths[:: max(1, len(paths) // count)]
