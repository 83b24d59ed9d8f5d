"""Image folders as people keep them."""

import shutil

import numpy as np
import pytest
from PIL import Image

from datamodules.core.descriptions import VOID, LoaderSettings
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from datamodules.core.sources import ImageSource
from datamodules.images import user_folders
from datamodules.images.files import read_image
from tests.examples import GROUND, SKY, colour_mask, pets, road_labels, roads

COLOURS = {"classes": {"ground": "#804080", "sky": "#4682B4"}, "void": "#000000"}


def load_roads(folder, **options):
    paths = {"folder": str(folder / "frames"), "masks": str(folder / "masks")}
    return user_folders.load(ImageSource(**paths, **options))


def index_mask(labels):
    return Image.fromarray(np.where(labels == 2, 255, labels).astype(np.uint8))


def palette_mask(labels):
    image = Image.fromarray(labels)
    image.putpalette([*GROUND, *SKY, 0, 0, 0])
    return image


@pytest.mark.parametrize(
    ("mask", "options"),
    [
        (index_mask, {}),
        (lambda labels: index_mask(labels).convert("RGB"), {}),
        (lambda labels: Image.fromarray(labels.astype(np.uint16) * 300), {"void": 600}),
        (palette_mask, {"void": 2}),
        (palette_mask, COLOURS),
        (colour_mask, COLOURS),
        (lambda labels: colour_mask(labels).convert("RGBA"), COLOURS),
    ],
)
def test_every_kind_of_mask_gives_the_same_labels(tmp_path, mask, options):
    scenes = load_roads(roads(tmp_path, mask), **options)
    assert (len(scenes.classes), len(scenes.frames)) == (2, 12)
    for frame in scenes.frames:
        labels = road_labels(int(frame.image.stem))
        assert frame.read()[1].tolist() == np.where(labels == 2, VOID, labels).tolist()


def test_masks_name_their_own_classes(tmp_path):
    assert load_roads(roads(tmp_path / "a")).classes == ("#000000", "#4682b4", "#804080")
    binary = roads(tmp_path / "b", lambda labels: Image.fromarray(labels == 1))
    assert load_roads(binary).classes == ("0", "255")


def striped_masks(folder, values):
    """Each mask has one wide stripe of each value."""
    stripes = np.array(values, np.uint8)[np.arange(24) * len(values) // 24]
    return roads(folder, lambda labels: Image.fromarray(np.tile(stripes, (20, 1))))


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0, 128, 255], [0, 1, 2]),
        ([0, 127, 255], [0, 1, 2]),
        ([0, 85, 170, 255], [0, 1, 2, 3]),
        ([0, 64, 128, 192, 255], [0, 1, 2, 3, 4]),
        ([0, 255], [0, 1]),
        ([0, 1, 255], [0, 1, VOID]),
        ([0, 7, 15, 255], [0, 1, 2, VOID]),
    ],
)
def test_white_is_a_class_among_grey_levels_and_void_among_indices(tmp_path, values, labels):
    scenes = load_roads(striped_masks(tmp_path, values))
    assert np.unique(scenes.train[0].read()[1]).tolist() == labels
    assert len(scenes.classes) == len(set(labels) - {VOID})


def test_white_among_other_values_is_a_question_with_two_answers(tmp_path):
    with pytest.raises(InputError, match=r"void=255.*class_100: 100, class_255: 255"):
        load_roads(striped_masks(tmp_path, [0, 100, 255]))
    assert load_roads(tmp_path, void=255).classes == ("0", "100")
    scenes = load_roads(tmp_path, classes={"a": 0, "b": 100, "c": 255})
    assert np.unique(scenes.train[0].read()[1]).tolist() == [0, 1, 2]


def test_white_beside_listed_grey_levels_is_a_question(tmp_path):
    with pytest.raises(InputError, match="hold 0, 128, 255, but `classes` lists 0, 128"):
        load_roads(striped_masks(tmp_path, [0, 128, 255]), classes={"a": 0, "b": 128})


def test_a_white_object_is_never_taken_for_void(tmp_path):
    with pytest.raises(InputError, match="Give the white class the value 255"):
        load_roads(striped_masks(tmp_path, [0, 255]), classes={"ground": 0, "object": 1})
    Image.fromarray(road_labels(3) % 2).save(tmp_path / "masks/3.png")
    with pytest.raises(InputError, match="No mask holds both 1 and 255"):
        load_roads(tmp_path)


def test_palettes_that_differ_by_file_are_read_as_colours(tmp_path):
    roads(tmp_path, lambda labels: colour_mask(labels).quantize())
    Image.new("RGB", (24, 20), "red").quantize().save(tmp_path / "masks/3.png")
    assert load_roads(tmp_path).classes == ("#000000", "#4682b4", "#804080", "#ff0000")


def test_mixed_images_and_other_files_give_one_kind_of_batch(tmp_path):
    root = pets(tmp_path)
    Image.new("L", (50, 31), 128).save(root / "cat" / "grey.JPG")
    for other in (
        "cat/.DS_Store",
        "cat/._0.png",
        "dog/Thumbs.db",
        "__MACOSX/cat/0.png",
        "a.txt",
        "runs/study.json",
        "runs/report/cost.png",
    ):
        (root / other).parent.mkdir(parents=True, exist_ok=True)
        (root / other).write_text("junk")
    scenes, loading = (
        user_folders.load(ImageSource(folder=str(root))),
        LoaderSettings(1, 25, 9, refit=True),
    )
    assert (scenes.classes, len(scenes.frames)) == (("cat", "dog"), 25)
    scenes.prepare(loading)
    x, y = next(scenes.datamodule(Member(0), loading).train_batches())
    assert x.shape[1:] == (3, 20, 24)
    assert y.tolist() == (x[:, 2] > x[:, 0] + 1).all(2).any(1).long().tolist()


def test_depth_transparency_and_orientation(tmp_path):
    path, exif = tmp_path / "image.png", Image.Exif()
    Image.fromarray(np.full((2, 2), 257 * 100, np.uint16)).save(path)
    assert read_image(path)[0, 0].tolist() == [100] * 3
    Image.new("RGBA", (2, 2), (10, 10, 10, 0)).save(path)
    assert read_image(path)[0, 0].tolist() == [255] * 3
    exif[0x0112] = 6
    Image.new("RGB", (4, 2)).save(path, exif=exif)
    assert read_image(path).shape == (4, 2, 3)


def test_folders_of_parts_are_the_split(tmp_path):
    for path in sorted(pets(tmp_path / "all", 13).glob("*/*")):
        folder = tmp_path / ("train" if int(path.stem) < 10 else "val") / path.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name)
    scenes = user_folders.load(ImageSource(folder=str(tmp_path)))
    parts = scenes.train, scenes.validation, scenes.test
    assert [[frame.image.parts[-3] for frame in part] for part in parts] == [
        ["train"] * 16,
        ["train"] * 4,
        ["val"] * 6,
    ]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: (root / "masks/3.png").unlink(), r"3\.jpg has no mask"),
        (lambda root: (root / "frames/3.jpg").write_text("?"), r"Cannot read the image .*3\.jpg"),
        (
            lambda root: Image.new("RGB", (24, 20), "red").save(root / "masks/3.png"),
            "3.png.*#ff0000",
        ),
        (lambda root: Image.new("RGB", (9, 9)).save(root / "masks/3.png"), "3.png is 9 x 9"),
        (
            lambda root: Image.new("RGB", (24, 20)).save(root / "masks/3.png", "JPEG"),
            "blurs labels",
        ),
        (lambda root: shutil.copy(root / "frames/3.jpg", root / "frames/3.png"), "the same stem"),
        (lambda root: Image.new("1", (9_000, 9_000)).save(root / "frames/3.jpg", "PNG"), "limit"),
    ],
)
def test_a_fault_is_refused_with_its_file(tmp_path, damage, message):
    damage(roads(tmp_path))
    with pytest.raises(InputError, match=message):
        load_roads(tmp_path, **COLOURS).prepare(LoaderSettings(1, 1, 1))


@pytest.mark.parametrize("method", ["BILINEAR", "BICUBIC", "LANCZOS"])
def test_masks_that_were_resized_with_interpolation_are_refused(tmp_path, method):
    def mask(labels):
        white = Image.fromarray((labels == 1).astype(np.uint8) * 255).resize((55, 47), 0)
        return white.resize(labels.shape[::-1], Image.Resampling[method])

    with pytest.raises(InputError, match="resized with interpolation"):
        load_roads(roads(tmp_path, mask))


@pytest.mark.parametrize(("orientation", "is_upright"), [(3, False), (6, False), (6, True)])
def test_a_mask_follows_its_frames_exif_orientation(tmp_path, orientation, is_upright):
    exif, labels = Image.Exif(), road_labels(3)
    exif[0x0112], upright = orientation, np.rot90(labels, 2 if orientation == 3 else -1)
    roads(tmp_path, index_mask)
    Image.open(tmp_path / "frames/3.jpg").save(tmp_path / "frames/3.jpg", exif=exif)
    index_mask(upright if is_upright else labels).save(tmp_path / "masks/3.png")
    (frame,) = (frame for frame in load_roads(tmp_path).frames if frame.image.stem == "3")
    assert frame.read()[1].tolist() == np.where(upright == 2, VOID, upright).tolist()


def load(root, **options):
    return user_folders.load(ImageSource(folder=str(root), **options))


@pytest.mark.parametrize("name", ["stack.tif", "film.gif"])
def test_further_pages_are_lost_only_on_request(tmp_path, name):
    root, red, blue = pets(tmp_path), *(Image.new("RGB", (24, 20), c) for c in ("red", "blue"))
    red.save(root / "cat" / name, save_all=True, append_images=[blue])
    with pytest.raises(InputError, match=rf"{name} has several pages.*pages=first"):
        load(root)
    (frame,) = (frame for frame in load(root, pages="first").frames if frame.image.name == name)
    assert frame.read()[0][0, 0].tolist() == [255, 0, 0]


def test_a_tiffs_preview_is_no_page(tmp_path):
    root, page = pets(tmp_path), Image.new("RGB", (24, 20), "red")
    page.save(root / "cat/a.tif", save_all=True, append_images=[page.reduce(2)], tiffinfo={254: 1})
    assert len(load(root).frames) == 25


def test_a_fourth_band_is_refused_unless_it_is_transparency(tmp_path):
    root, bands = pets(tmp_path), np.random.default_rng(0).integers(0, 256, (20, 24, 4), np.uint8)
    for mode in ("RGBA", "RGBX"):
        Image.frombytes(mode, (24, 20), bands.tobytes()).save(root / "cat/bands.tif")
        with pytest.raises(InputError, match=r"bands\.tif has 4 bands"):
            load(root)
    bands[..., 3] = 255 * (bands[..., 3] > 50)
    Image.fromarray(bands).save(root / "cat/bands.tif")
    assert len(load(root).frames) == 25


def test_a_white_drawing_on_a_transparent_background_is_refused(tmp_path):
    drawing = Image.new("RGBA", (24, 20))
    drawing.paste("white", (4, 4, 9, 9))
    drawing.save(pets(tmp_path) / "cat/drawing.png")
    with pytest.raises(InputError, match=r"drawing\.png is white on a transparent"):
        load(tmp_path)


def test_a_class_that_only_tests_is_refused(tmp_path):
    pets(tmp_path / "train")
    (tmp_path / "test/Cats").mkdir(parents=True)
    Image.new("RGB", (24, 20)).save(tmp_path / "test/Cats/0.png")
    with pytest.raises(InputError, match="no training images of the class Cats"):
        load(tmp_path)


def high_depth_images(folder, low, high, dtype=np.uint16, seed=0):
    generator = np.random.default_rng(seed)
    for number in range(24):
        plane = generator.integers(low, high, (16, 16)).astype(dtype)
        plane[0], plane[1] = low, high
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(plane).save(folder / "ab"[number % 2] / f"{number}.tif")


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(29_000, 31_000, np.uint16), (-1_000, 9_000, np.int32), (0, 900_000, np.int32)],
    ids=["thermal", "signed", "32 bits"],
)
def test_images_of_more_than_8_bits_keep_their_contrast(tmp_path, low, high, dtype):
    high_depth_images(tmp_path, low, high, dtype)
    frame = load(tmp_path).train[0]
    expected = 255 * (np.asarray(Image.open(frame.image), float) - low) / (high - low)
    assert np.abs(frame.read()[0][..., 0] - expected).max() <= 1


def test_no_test_image_decides_the_range(tmp_path):
    high_depth_images(tmp_path / "train", 0, 1_000)
    high_depth_images(tmp_path / "test", 0, 3_000, seed=1)
    assert load(tmp_path).window == (0, 1_000)


def test_heic_is_refused_unless_it_has_been_converted(tmp_path):
    root = pets(tmp_path)
    (root / "cat/0.heic").write_text("the original of 0.png")
    assert len(load(root).frames) == 24
    (root / "bird").mkdir()
    (root / "bird/IMG_1.HEIC").write_text("?")
    with pytest.raises(InputError, match=r"IMG_1\.HEIC\. Convert"):
        user_folders.load(ImageSource(folder=str(root)))


def test_a_hot_pixel_does_not_blacken_sixteen_bit_images(tmp_path):
    plane = np.tile(np.arange(16, dtype=np.uint16) * 16, (16, 1))
    plane[3, 3] = 65_535
    for number in range(24):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(plane + (plane < 300) * np.uint16(number)).save(folder / f"{number}.png")
    image, _ = user_folders.load(ImageSource(folder=str(tmp_path))).train[0].read()
    assert image[8, -1, 0] > 100


def test_small_spots_are_not_clipped_as_hot_pixels(tmp_path):
    for number in range(24):
        plane = np.full((16, 16), 100 + number, np.uint16)
        plane[2:4, 2:4], plane[8:10, 8:10] = 1_000, 3_000
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(plane).save(folder / f"{number}.png")
    image, _ = user_folders.load(ImageSource(folder=str(tmp_path))).train[0].read()
    assert [image[2, 2, 0], image[8, 8, 0]] == pytest.approx([255 * 9 / 29, 255], abs=1)
