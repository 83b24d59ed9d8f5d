"""Reads an array of 8-bit images, with its channels first, last or absent."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from datamodules.core.errors import InputError

_CHANNELS = (1, 3, 4)


def pictures(array: NDArray[Any], origin: str = "The array") -> list[Image.Image]:
    """Return the images along the array's first axis."""
    if array.ndim == 4 and array.shape[3] not in _CHANNELS:
        channels_last = np.moveaxis(array, 1, 3)
    else:
        channels_last = array[..., None] if array.ndim == 3 else array
    if channels_last.ndim != 4 or channels_last.shape[3] not in _CHANNELS:
        raise InputError(
            f"{origin} has the shape {array.shape}, but 8-bit images have a height, a width and "
            "1, 3 or 4 channels. Pass other inputs as floats."
        )
    if channels_last.shape[3] == 1:
        channels_last = channels_last[..., 0]
    return [Image.fromarray(np.ascontiguousarray(image)) for image in channels_last]
