"""A small set of generated scenes, so that the default study has segmentation without downloads."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from datamodules.core.descriptions import VOID
from datamodules.images.files import Pixels
from datamodules.images.image_set import ImageSet

CLASSES = ("sky", "ground", "house", "tree", "pole")
_HEIGHT, _WIDTH = 24, 32
# Trees look much like the ground, and poles like houses, so colour alone does not tell them apart.
_COLOURS = np.array(
    [[130, 170, 220], [95, 135, 80], [165, 115, 100], [70, 130, 75], [150, 120, 110]]
)


@dataclass(frozen=True)
class Drawing:
    """A `Frame` that draws a house, a tree and a pole at random, seeded by its number."""

    number: int
    files: tuple[Path, ...] = ()

    def read(self) -> tuple[Pixels, Pixels]:
        generator = np.random.RandomState(self.number)
        pick = generator.randint
        y, x = np.mgrid[:_HEIGHT, :_WIDTH]
        horizon = pick(11, 17)
        mask = (y >= horizon).astype(np.uint8)
        mask[(abs(x - pick(_WIDTH)) < pick(3, 7)) & (abs(y - horizon + 2) < pick(4, 7))] = 2
        mask[np.hypot(x - pick(_WIDTH), y - horizon + pick(6)) < pick(3, 6)] = 3
        mask[(abs(x - pick(_WIDTH) - 0.5) < 1) & (abs(y - horizon + 1) < 8)] = 4
        colours = _COLOURS + generator.normal(0, 12, _COLOURS.shape)
        image = colours[mask] + generator.normal(0, 25, (_HEIGHT, _WIDTH, 3))
        mask[-1] = VOID
        return image.clip(0, 255).astype(np.uint8), mask


def load() -> ImageSet:
    """Return 128 scenes of 32 x 24 pixels: 64 to train, 24 to validate and 40 to test."""
    frames = tuple(Drawing(number) for number in range(128))
    content = b"".join(array.tobytes() for frame in frames for array in frame.read())
    digest = hashlib.sha256(content).hexdigest()
    return ImageSet(frames[:64], frames[64:88], frames[88:], CLASSES, digest, (_WIDTH, _HEIGHT))
