"""Generated images for the tests of mirroring and of copies."""

import numpy as np
from PIL import Image, ImageDraw


def arrows(folder, count=100):
    """White arrows on black, at random places and of random lengths."""
    generator = np.random.default_rng(0)
    for name, sign in (("left", -1), ("right", 1)):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            x, y = generator.integers(11, 21), generator.integers(7, 25)
            reach = sign * generator.integers(7, 11)
            image = Image.new("L", (32, 32))
            pen = ImageDraw.Draw(image)
            pen.line([x - reach, y, x + reach, y], 255, width=2)
            neck = x + reach - 6 * sign
            pen.polygon([(x + reach, y), (neck, y - 5), (neck, y + 5)], 255)
            image.save(folder / name / f"{number}.png")
    return folder
