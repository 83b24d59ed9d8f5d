import itertools

import numpy as np
import pytest
import torch

from datamodules.builtin import shapes
from datamodules.core.descriptions import LoaderSettings, Transforms
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from datamodules.images.jitter import brightened, zoomed


def data(**shown):
    scenes, loading = (
        shapes.load().sample(2),
        LoaderSettings(9, 2, 2, transforms=Transforms(**shown)),
    )
    scenes.check(loading), scenes.prepare(loading)
    return scenes.datamodule(Member(0), loading)


def test_a_zoomed_mask_stays_on_its_pixels_and_gains_no_label():
    pixels = np.zeros((10, 10, 4), np.uint8)
    pixels[:, 5:] = 200, 200, 200, 10
    larger = zoomed(pixels, 16)
    assert ((larger[..., 0] > 100) * 10 == larger[..., 3]).all()
    assert larger[..., 3].mean() == 5


def test_brightness_saturates_and_does_not_wrap():
    assert brightened(np.array([0, 100, 200], np.uint8), 1.5).tolist() == [0, 150, 255]


def test_only_training_batches_are_jittered():
    plain, jittered = data(crop=16), data(crop=16, zoom=2, brightness=2)
    for (x, y), (other, _) in zip(jittered.train_dataloader(), plain.train_batches(), strict=False):
        assert (x.shape, y.shape) == ((2, 3, 16, 16), (2, 16, 16))
        assert not torch.equal(x, other)
    held = (list(itertools.islice(each.heldout_batches(2), 3)) for each in (plain, jittered))
    torch.testing.assert_close(*held)


def test_zoom_without_a_crop_is_refused():
    with pytest.raises(InputError, match=r"needs images\.crop"):
        data(zoom=2)
