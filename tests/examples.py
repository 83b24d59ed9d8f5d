"""Small files of the kind that users bring."""

import numpy as np
import pandas as pd
from PIL import Image

GROUND, SKY = (128, 64, 128), (70, 130, 180)


def houses(rows=80):
    generator = np.random.default_rng(0)
    area = generator.uniform(30, 200, rows).round(2)
    town = generator.choice(["Århus", "Köln", "Saint-Étienne, Loire"], rows)
    rooms = generator.integers(1, 7, rows)
    price = 2.5 * area + 80 * (town == "Köln") + generator.normal(0, 10, rows)
    return pd.DataFrame({"area": area, "town": town, "rooms": rooms, "price": price.round(2)})


def orders(rows=150):
    """A table with categories, dates, a long-tailed column and missing values."""
    generator = np.random.default_rng(0)
    shipped = pd.Timestamp("2023-01-01") + pd.to_timedelta(generator.integers(0, 700, rows), "D")
    carrier = generator.choice(["air", "rail", "sea"], rows)
    weight = generator.lognormal(2, 1.5, rows).round(2)
    distance = generator.uniform(10, 900, rows).round(1)
    cost = 0.1 * distance + 5 * np.log(weight) + 30 * (carrier == "air")
    cost += generator.normal(0, 5, rows)
    distance[::17] = np.nan
    columns = {"shipped": shipped.strftime("%Y-%m-%d"), "carrier": carrier, "weight": weight}
    return pd.DataFrame(columns | {"distance": distance, "cost": cost.round(2)})


def pets(folder, count=12):
    """Red cats and blue dogs."""
    generator = np.random.default_rng(0)
    for name, colour in (("cat", (200, 60, 60)), ("dog", (60, 60, 200))):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = (colour + generator.normal(0, 20, (20, 24, 3))).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


def road_labels(number):
    """0 is the ground and 1 the sky. The last row is void."""
    labels = (np.arange(20)[:, None] < 5 + number % 9).astype(np.uint8).repeat(24, axis=1)
    labels[-1] = 2
    return labels


def colour_mask(labels):
    return Image.fromarray(np.array([GROUND, SKY, (0, 0, 0)], np.uint8)[labels])


def roads(folder, mask=colour_mask, count=12):
    for name in ("frames", "masks"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        colour_mask(road_labels(number)).save(folder / "frames" / f"{number}.jpg")
        mask(road_labels(number)).save(folder / "masks" / f"{number}.png")
    return folder


WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "a", "very"]


def reviews():
    generator = np.random.default_rng(0)
    labels = generator.choice(["good", "bad"], 120)
    texts = [" ".join([label, *generator.choice(WORDS[7:], 3)]) for label in labels]
    return pd.DataFrame({"review": texts, "mood": labels})


def review_pairs():
    """The class is the first word of both texts, so neither column gives it alone."""
    generator = np.random.default_rng(0)
    words = generator.choice(["good", "bad"], (2, 160))
    first, second = ([f"{word} {generator.choice(WORDS[7:])}" for word in side] for side in words)
    return pd.DataFrame({"first": first, "second": second, "mood": list(map(" ".join, words.T))})


def bert(folder):
    """Saves one that knows the words of `reviews`, with random weights."""
    import transformers as hf

    from tests.dropout.networks import SIZES

    config = hf.BertConfig(vocab_size=len(WORDS), max_position_embeddings=8, **SIZES)
    (model := hf.BertModel(config)).save_pretrained(folder)
    hf.BertTokenizer({word: i for i, word in enumerate(WORDS)}).save_pretrained(folder)
    return model.eval()
