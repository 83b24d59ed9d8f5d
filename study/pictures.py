"""Small pictures as text, so that a record can hold a few test frames."""

import base64
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_WIDEST = 240


def encode(pixels: NDArray[Any]) -> str:
    """Colour images as JPEG. Maps of bytes as PNG, thinned and never blended."""
    image, buffer = Image.fromarray(np.ascontiguousarray(pixels, np.uint8)), io.BytesIO()
    colour = pixels.ndim == 3
    resampling = Image.Resampling.LANCZOS if colour else Image.Resampling.NEAREST
    image.thumbnail((_WIDEST, _WIDEST), resampling, reducing_gap=None)
    image.save(buffer, "JPEG" if colour else "PNG", quality=90, subsampling=0)
    return base64.b64encode(buffer.getvalue()).decode()


def decode(text: str) -> NDArray[np.uint8]:
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(text))))
