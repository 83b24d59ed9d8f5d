"""Generated images for the tests of mirroring and of copies."""

import numpy as np
from PIL import Image, ImageDraw, ImageOps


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


def few_arrows(folder, heights, parts=(".",)):
    """240 files of a left and a right arrow, each drawn at so many heights and nowhere else."""
    for number in range(240):
        y, name = 10 + number // 2 % heights, ("right", "left")[number % 2]
        image = Image.new("L", (32, 32))
        pen = ImageDraw.Draw(image)
        pen.line([8, y, 24, y], 255, width=2)
        pen.polygon([(25, y), (19, y - 5), (19, y + 5)], 255)
        path = folder / parts[number * len(parts) // 240] / name / f"{name}{y}_{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        (ImageOps.mirror(image) if name == "left" else image).save(path)
    return folder


def noise(generator):
    return Image.fromarray(generator.integers(0, 256, (32, 32, 3), np.uint8))


def blobs(generator):
    """Smooth patches of colour, which compress as photographs do."""
    return noise(generator).crop((0, 0, 5, 5)).resize((40, 40))


def shape(generator):
    """A disc or a square of one colour on white."""
    (x, y), radius = generator.integers(10, 22, 2), generator.integers(4, 10)
    image = Image.new("RGB", (32, 32), "white")
    pen = ImageDraw.Draw(image)
    draw = pen.ellipse if generator.random() < 0.5 else pen.rectangle
    draw([x - radius, y - radius, x + radius, y + radius], tuple(generator.integers(0, 200, 3)))
    return image


def speck(generator):
    """One small defect on a background that all images share."""
    image = Image.linear_gradient("L").resize((96, 96))
    x, y = generator.integers(0, 94, 2).tolist()
    image.paste(255, (x, y, x + 2, y + 2))
    return image
