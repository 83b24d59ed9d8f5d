"""Corruptions of test images (noise, blur and low contrast), each at five severities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from datamodules.core.seeding import Member

LEVELS = {
    # The standard deviation of Gaussian noise, as a share of the pixels' range.
    "noise": (0.05, 0.1, 0.2, 0.3, 0.45),
    # The standard deviation of a Gaussian blur in pixels, for a shorter side of `_BLUR_SIDE`.
    "blur": (0.5, 0.75, 1.0, 1.5, 2.0),
    # The share of the contrast that is left.
    "contrast": (0.7, 0.5, 0.35, 0.2, 0.1),
}
_BLUR_SIDE = 28


def corrupted(image: NDArray[Any], number: int, shift: str, severity: int) -> NDArray[Any]:
    """Return a corrupted copy of an image.

    Args:
        image: Values from 0 to 1, shaped (height, width, channels).
        number: The image's number in its dataset. It seeds the noise, so that all methods are
            tested on the same noisy image.
        shift: A key of `LEVELS`.
        severity: From 1 to 5.
    """
    from scipy.ndimage import gaussian_filter

    level = LEVELS[shift][severity - 1]
    if shift == "noise":
        generator = np.random.default_rng(Member(number).seed_for("noise"))
        return np.asarray((image + level * generator.standard_normal(image.shape)).clip(0, 1))
    if shift == "blur":
        deviation = level * (min(image.shape[:2]) / _BLUR_SIDE) ** 0.5
        return np.asarray(gaussian_filter(image, deviation, axes=(0, 1)))
    mean = image.mean((0, 1))
    return np.asarray(mean + level * (image - mean))
