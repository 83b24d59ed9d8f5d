"""Random changes of scale and brightness, for training frames."""

import numpy as np

from datamodules.images.files import Pixels, resized_image, resized_mask


def random_factor(most: float, generator: np.random.Generator) -> float:
    """Log-uniform from 1 / `most` to `most`. It draws nothing if that leaves only 1."""
    return most ** generator.uniform(-1, 1) if most > 1 else 1.0


def zoomed(pixels: Pixels, side: int) -> Pixels:
    """A square of colours with its mask as the last plane, at another size."""
    size = side, side
    return np.dstack([resized_image(pixels[..., :3], size), resized_mask(pixels[..., 3], size)])


def brightened(image: Pixels, factor: float) -> Pixels:
    levels = (np.arange(256) * factor).round().clip(max=255).astype(np.uint8)
    return levels.take(image)
