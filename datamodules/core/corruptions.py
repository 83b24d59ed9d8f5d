"""The shifts of images, each at five severities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from datamodules.core.seeding import Member

LEVELS = {
    "noise": (0.05, 0.1, 0.2, 0.3, 0.45),  # Its deviation, as a share of the pixels' range.
    "blur": (0.5, 0.75, 1.0, 1.5, 2.0),  # Its deviation in pixels, for a shorter side of 28.
    "contrast": (0.7, 0.5, 0.35, 0.2, 0.1),  # The share that is left.
}


def corrupted(image: NDArray[Any], number: int, shift: str, severity: int) -> NDArray[Any]:
    """Of (height, width, channels), from 0 to 1. All methods see image `number` with one noise."""
    from scipy.ndimage import gaussian_filter

    level = LEVELS[shift][severity - 1]
    if shift == "noise":
        generator = np.random.default_rng(Member(number).seed_for("noise"))
        return np.asarray((image + level * generator.standard_normal(image.shape)).clip(0, 1))
    if shift == "blur":
        return np.asarray(
            gaussian_filter(image, level * (min(image.shape[:2]) / 28) ** 0.5, axes=(0, 1))
        )
    mean = image.mean((0, 1))
    return np.asarray(mean + level * (image - mean))
