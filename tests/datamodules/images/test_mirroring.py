"""A mirror image may belong to another class, so users' images are mirrored only on request."""

import pytest

from study.commands.preparation import prepare
from tests.datamodules.images.pictures import arrows, few_arrows
from tests.examples import pets
from tests.helpers import TINY, record


@pytest.mark.slow
@pytest.mark.parametrize(
    "draw",
    [arrows, lambda folder: few_arrows(folder, 5, parts=("train", "test"))],
    ids=["anywhere", "at a few places"],
)
def test_arrows_that_point_left_or_right_are_learned(tmp_path, draw):
    source = {"data": {"arrows": {"folder": str(draw(tmp_path / "arrows"))}}, "seeds": 1}
    quick = "methods=none", "train.steps=150", "model.width=16", "train.precision=float32"
    tables, _ = record(tmp_path / "out", *quick, "train.device=cpu", source=source)
    assert tables.results.accuracy.min() > 0.9


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], {"pets": False, "shapes": True}),
        (["images.flip=true"], {"pets": True, "shapes": True}),
    ],
)
def test_only_the_default_for_users_images_is_without_mirroring(tmp_path, overrides, expected):
    source = {**TINY, "data": {"pets": {"folder": str(pets(tmp_path / "pets"))}}}
    prepared = prepare(source, ["datasets=pets,shapes", *overrides], tmp_path / "out")
    assert {arm.dataset: arm.settings["images.flip"] for arm in prepared.manifest.arms} == expected
