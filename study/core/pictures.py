"""Encodes small pictures as text, so that a record can hold test frames, and colours classes."""

import base64
import colorsys
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_WIDEST = 240
# From Paul Tol's muted and light palettes.
_CLASS_COLOURS = (
    *("#88CCEE", "#CC6677", "#EEDD88", "#777777", "#DDDDDD", "#117733"),
    *("#EE8866", "#999933", "#332288", "#AA4499", "#44AA99"),
)


def class_colours(count: int) -> list[str]:
    """Return a distinct colour for each class, as `#rrggbb`."""
    if count <= len(_CLASS_COLOURS):
        return list(_CLASS_COLOURS[:count])
    wheel = (colorsys.hls_to_rgb(i / count, 0.4 + 0.15 * (i % 3), 0.65) for i in range(count))
    return ["#" + bytes(round(255 * part) for part in rgb).hex() for rgb in wheel]


def encode(pixels: NDArray[Any]) -> str:
    """Return a thumbnail in base64: a JPEG of a colour image, or a PNG of a map of bytes.

    A map is shrunk without blending, since its values may be classes.
    """
    image, buffer = Image.fromarray(np.ascontiguousarray(pixels, np.uint8)), io.BytesIO()
    colour = pixels.ndim == 3
    resampling = Image.Resampling.LANCZOS if colour else Image.Resampling.NEAREST
    image.thumbnail((_WIDEST, _WIDEST), resampling, reducing_gap=None)
    image.save(buffer, "JPEG" if colour else "PNG", quality=90, subsampling=0)
    return base64.b64encode(buffer.getvalue()).decode()


def decode(text: str) -> NDArray[np.uint8]:
    """Return the pixels of a picture that `encode` made."""
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(text))))
