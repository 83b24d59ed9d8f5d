"""Copies of an image, and the images of one group, never lie on two sides of a split."""

import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

from datamodules.core.errors import InputError
from datamodules.core.sources import ImageSource
from datamodules.core.splits import Stratified
from datamodules.images import user_folders
from datamodules.images.files import resized_image
from datamodules.images.survey import survey
from tests.datamodules.images.pictures import arrows, blobs, few_arrows, noise, shape, speck

COPIES = {
    "same.png": lambda image: image,
    "lossy.jpg": lambda image: image,
    "lossy.webp": lambda image: image,
    "large.jpg": lambda image: image.resize((2 * image.width, 2 * image.height)),
    "small.bmp": lambda image: image.resize((3 * image.width // 4, 3 * image.height // 4)),
}


def load(root, **options):
    return user_folders.load(ImageSource(folder=str(root), **options))


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def originals(draw, count):
    generator = np.random.default_rng(0)
    return [(draw(generator), "ab"[generator.integers(2)]) for _ in range(count)]


def names_by_part(images):
    """A file's name starts with the number of its original, or of its group."""
    parts = images.train, images.validation, images.test
    return [{frame.image.name.split("_")[0] for frame in part} for part in parts]


def assert_apart(images):
    train, validation, test = names_by_part(images)
    assert (train & validation) | (train & test) | (validation & test) == set()


def with_copies(folder, draw, count, copied):
    for number, (image, label) in enumerate(originals(draw, count)):
        save(image, folder / label / f"{number}_.png")
        for name, change in COPIES.items() if number < copied else ():
            save(change(image), folder / label / f"{number}_{name}")
    return folder


@pytest.mark.parametrize("draw", [noise, blobs, shape])
@pytest.mark.parametrize(("count", "copied"), [(10, 10), (80, 80), (300, 8)])
def test_copies_in_any_format_stay_together(tmp_path, draw, count, copied):
    images = load(with_copies(tmp_path, draw, count, copied))
    assert_apart(images)
    assert len(images.frames) == count + copied * len(COPIES)
    assert 0.6 <= len(images.train) / len(images.frames) <= 0.8


ALTERATIONS = {
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "rotated": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "darker": lambda image: image.point(lambda value: 0.7 * value),
    "grey": lambda image: image.convert("L"),
}


@pytest.mark.parametrize("draw", [noise, blobs])
def test_altered_copies_stay_together(tmp_path, draw):
    for number, (image, label) in enumerate(originals(draw, 60)):
        save(image, tmp_path / label / f"{number}_.png")
        for name, change in ALTERATIONS.items():
            save(change(image), tmp_path / label / f"{number}_{name}.png")
    images = load(tmp_path)
    assert_apart(images)
    assert len(images.frames) == 300


def test_several_processes_read_what_one_does(tmp_path, monkeypatch):
    expected = load(with_copies(tmp_path, blobs, 40, 5))
    monkeypatch.setattr("datamodules.images.survey._WORTH_PROCESSES", 1)
    monkeypatch.setattr("datamodules.images.survey._BATCH", 7)
    assert load(tmp_path).info == expected.info
    (tmp_path / "a/broken.png").write_text("?")
    with pytest.raises(InputError, match=r"Cannot read the image .*broken\.png"):
        load(tmp_path)


@pytest.mark.parametrize("size", [(5, 3), (32, 32), (2_500, 70)])
def test_a_thumbnail_is_the_resized_image(tmp_path, size):
    image = blobs(np.random.default_rng(0)).resize(size)
    image.save(tmp_path / "image.png")
    (surveyed,) = survey([tmp_path / "image.png"])
    expected = np.asarray(image.resize((8, 8), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(surveyed.thumbnail, expected, atol=1.5)


@pytest.mark.slow
def test_copies_with_coin_flip_labels_teach_nothing(tmp_path):
    def nearest_neighbour_accuracy(images):
        train, test = (
            (
                [resized_image(frame.read()[0], (8, 8)).ravel() for frame in part],
                [frame.label for frame in part],
            )
            for part in (images.train, images.test)
        )
        return KNeighborsClassifier(1).fit(*train).score(*test)

    with_copies(tmp_path, blobs, 200, 200)
    apart = nearest_neighbour_accuracy(load(tmp_path))
    leaking = nearest_neighbour_accuracy(load(tmp_path, group_copies=False))
    assert apart < 0.75 < 0.85 < leaking


@pytest.mark.parametrize("draw", [noise, blobs, shape])
@pytest.mark.parametrize("name", COPIES)
def test_a_training_image_with_a_copy_among_the_test_images_does_not_train(tmp_path, draw, name):
    for number, (image, label) in enumerate(originals(draw, 130)):
        save(image, tmp_path / ("train" if number < 100 else "test") / label / f"{number}_.png")
        if number < 3:
            save(COPIES[name](image), tmp_path / "test" / label / f"{number}_{name}")
    images = load(tmp_path)
    assert_apart(images)
    assert len(images.test) == 33
    # Two of the shapes are nearly the same by chance.
    assert len(images.train) + len(images.validation) == (96 if draw is shape else 97)


def test_a_test_folder_that_is_the_training_folder_is_refused(tmp_path):
    shutil.copytree(with_copies(tmp_path / "train", blobs, 30, 0), tmp_path / "test")
    with pytest.raises(InputError, match=r"30 have a copy.*group_copies=false"):
        load(tmp_path)
    assert len(load(tmp_path, group_copies=False).test) == 30


@pytest.mark.parametrize("parts", [(".",), ("train", "test"), ("train", "val", "test")])
@pytest.mark.parametrize("heights", [5, 12])
def test_a_few_pictures_that_repeat_leave_every_class_in_every_part(tmp_path, heights, parts):
    images = load(few_arrows(tmp_path, heights, parts))
    assert_apart(images)
    assert len(images.frames) == 240
    for part in (images.train, images.validation, images.test):
        assert {frame.label for frame in part} == {0, 1}


@pytest.mark.parametrize("each", [8, 20])
def test_images_that_are_alike_within_each_of_many_classes_are_no_copies(tmp_path, each):
    generator = np.random.default_rng(0)
    for label in range(15):
        pattern = np.asarray(blobs(generator))
        for number in range(each):
            pixels = generator.normal(pattern, 15).clip(0, 255).astype(np.uint8)
            save(Image.fromarray(pixels), tmp_path / f"{label}/{label}-{number}_.png")
            if number < 2:
                save(Image.fromarray(pixels), tmp_path / f"{label}/{label}-{number}_copy.bmp")
    images = load(tmp_path)
    assert {frame.label for frame in images.train} == set(range(15))
    assert_apart(images)


def test_folders_that_would_lose_most_of_their_training_images_are_split_anew(tmp_path):
    for number, (image, label) in enumerate(originals(blobs, 50)):
        for copy, part in enumerate(["train"] * 3 + ["test"] * (number < 30)):
            save(image, tmp_path / part / label / f"{number}_{copy}.png")
    images = load(tmp_path)
    assert_apart(images)
    assert len(images.frames) == 180


def test_a_few_files_of_one_picture_for_each_class_all_train_and_test(tmp_path):
    for colour in ("red", "green", "blue"):
        for number in range(10):
            save(Image.new("RGB", (16, 16), colour), tmp_path / colour / f"{number}.png")
    images = load(tmp_path)
    assert {frame.label for frame in images.train} == {frame.label for frame in images.test}
    assert sorted(frame.label for frame in images.test) == [0, 1, 2]


def test_copies_of_frames_with_masks_stay_together(tmp_path):
    for number, (image, _) in enumerate(originals(blobs, 30)):
        for place, (name, change) in enumerate(COPIES.items()):
            save(frame := change(image), path := tmp_path / f"frames/{number}_{place}{name}")
            mask = Image.fromarray(np.asarray(frame)[..., 0] > 128)
            save(mask, tmp_path / f"masks/{path.stem}.png")
    assert_apart(load(tmp_path / "frames", masks=str(tmp_path / "masks")))


@pytest.mark.parametrize("group", ["folder", r"video\d+", r"/(\d+)_"])
def test_the_frames_of_a_video_stay_together(tmp_path, group):
    for number, (image, _) in enumerate(originals(noise, 100)):
        video = number // 5
        save(image, tmp_path / "ab"[video % 2] / f"video{video}" / f"{video}_{number}.png")
    images = load(tmp_path, group=group)
    assert_apart(images)
    assert [len(names) for names in names_by_part(images)] == [14, 4, 2]
    assert images.digest != load(tmp_path).digest


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ("patient", "does not match a/"),
        ("(", "not a regular expression"),
        ("png", "gives all images the group 'png'"),
        ("folder", "form 2 group"),
    ],
)
def test_a_group_that_cannot_split_is_refused(tmp_path, group, message):
    with pytest.raises(InputError, match=message):
        load(with_copies(tmp_path, noise, 20, 0), group=group)


def test_distinct_but_similar_images_keep_the_stratified_split(tmp_path):
    digits = load_digits()
    for number in range(600):
        image = Image.fromarray((15 * digits.images[number]).astype(np.uint8)).resize((28, 28))
        save(image, tmp_path / str(digits.target[number]) / f"{number:03}.png")
    paths = np.array(sorted(tmp_path.glob("*/*")))
    expected = Stratified(np.sort(digits.target[:600]))(600, [0]).test[0]
    assert [frame.image for frame in load(tmp_path).test] == sorted(paths[expected])


@pytest.mark.parametrize("kind", ["arrows", "shapes", "specks", "two pictures"])
def test_simple_images_are_neither_refused_nor_one_group(tmp_path, kind):
    if kind == "arrows":
        arrows(tmp_path, 300)
    elif kind == "two pictures":
        for number in range(600):
            save(
                Image.new("L", (8, 8), 99 + 99 * (number % 2)),
                tmp_path / f"{number % 2}/{number}.png",
            )
    else:
        with_copies(tmp_path, shape if kind == "shapes" else speck, 600, 0)
    images = load(tmp_path)
    sizes = [len(part) for part in (images.train, images.validation, images.test)]
    assert sizes == pytest.approx([432, 108, 60], abs=5)
