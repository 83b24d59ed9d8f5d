import itertools

import numpy as np
import pytest
import torch

from datamodules.builtin import shapes
from datamodules.core.descriptions import LoaderSettings, Transforms
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from datamodules.core.transfer import CPU
from datamodules.images.crops import Crop, Crops
from datamodules.images.files import resized_image, resized_mask


def data(**transforms):
    scenes = shapes.load().sample(2)
    loading = LoaderSettings(9, 2, 2, transforms=Transforms(**transforms))
    scenes.check(loading)
    scenes.prepare(loading)
    return scenes.datamodule(Member(0), loading)


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_crops_are_zoomed_as_by_pillow_and_brightness_saturates(as_on_a_gpu, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cuda", as_on_a_gpu)
    generator = np.random.default_rng(0)
    crops = [
        Crop(generator.integers(0, 256, (side, side, 4), np.uint8), None, None, brightness)
        for side, brightness in [(11, 1.0), (16, 1.5), (23, 0.7)]
    ]
    x, y = Crops.gather(crops, 16, CPU).finish(CPU)
    assert x.is_contiguous(memory_format=torch.channels_last)
    for crop, image, mask in zip(crops, x, y, strict=True):
        levels = (resized_image(crop.pixels[..., :3], (16, 16)) * crop.brightness).clip(max=255)
        error = 64 * (image.permute(1, 2, 0).numpy() + 2) - levels
        assert abs(error).max() < 1.3
        assert abs(error.mean()) < 0.15
        assert mask.tolist() == resized_mask(crop.pixels[..., 3], (16, 16)).tolist()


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
