"""What a look at some of a user's images and masks shows about all of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datamodules.core.errors import InputError
from datamodules.images import files
from datamodules.images.files import Legend, Window
from datamodules.images.survey import Surveyed

_DARK = 16  # Of 255.
_FULL_RANGE = 65_535
_FEW, _MANY = 10, 200


def window_of(paths: Sequence[Path], surveyed: Sequence[Surveyed], root: Path) -> Window | None:
    """Return the values that deep images use, if the full range of 16 bits would lose them.

    That is so if they use under a sixteenth of that range, or reach beyond it, as CT scans do.
    """
    pairs = zip(paths, surveyed, strict=True)
    ranges = {path: image.deep_range for path, image in pairs if image.deep_range}
    if not ranges:
        if all(files.read_image(path).max() < _DARK for path in _some(paths, _MANY)):
            raise InputError(f"The images in {root} are nearly black. Scale them to use more bits.")
        return None
    low = min(lowest for lowest, _ in ranges.values())
    brightest = sorted(ranges, key=lambda path: ranges[path][1], reverse=True)[:_FEW]
    high = low
    for path in (*brightest, *_some(list(ranges), _MANY)):
        if ranges[path][1] > high:
            high = max(high, _peak(files.deep_plane(path)))
    if high == low:
        raise InputError(f"The images in {root} show nothing: all their values are {low}.")
    if low < 0 or high > _FULL_RANGE or high - low < _DARK / 255 * _FULL_RANGE:
        return low, high
    return None


def refuse_further_pages(paths: Sequence[Path], headers: Sequence[files.Header]) -> None:
    """Refuse stacks and animations, since all their pages but the first would be lost."""
    stacks = [path for path, header in zip(paths, headers, strict=True) if header.pages > 1]
    if stacks:
        raise InputError(
            f"{stacks[0]} has several pages or frames ({len(stacks):,} file(s) do), but a file is "
            "read as one image. Save each page as a file and keep them together with `group`, or "
            "set pages=first to read only the first."
        )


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


def _peak(plane: NDArray[Any]) -> int:
    """The largest value, but for a sensor's hot pixels. Three together are a spot."""
    from scipy.ndimage import rank_filter

    floor = min(0, int(plane.min()))
    heights = plane - floor
    spots = int(rank_filter(heights, -3, size=3, mode="constant").max())
    return floor + min(int(heights.max()), 2 * spots or int(heights.max()))


def _some(paths: Sequence[Path], count: int) -> Sequence[Path]:
    return paths[:: max(1, len(paths) // count)]
