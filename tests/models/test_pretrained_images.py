"""Hugging Face models for images, against transformers' own processors and outputs."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from datamodules.core.errors import InputError
from datamodules.core.image_processor import ImageProcessor, Pixels
from datamodules.core.pretrained import Pretrained
from datamodules.images.datamodule import network_input
from study.models.pretrained import FineTuned
from study.predict.frames import classify
from study.saved_models.loading import SavedModel
from study.saved_models.pool import Pool
from study.store.folder import StudyFolder
from study.store.predictions import predictions
from tests import examples
from tests.helpers import TINY, record
from tests.models import vision

PHOTO = np.random.default_rng(0).integers(256, size=(30, 44, 3), dtype=np.uint8)


def pooled_by_transformers(kind, model, processor, image):
    pixels = processor(Image.fromarray(image), return_tensors="pt")
    if kind == "vit":  # What ViTForImageClassification reads.
        return model(**pixels).last_hidden_state[:, 0]
    if kind == "mae":
        model.config.mask_ratio = 0.0
        return model(**pixels).last_hidden_state[:, 0]
    return getattr(model, "vision_model", model)(**pixels).pooler_output


def pooled_here(pretrained):
    network = FineTuned(pretrained, 2, blank=False).eval()
    network.head = torch.nn.Identity()
    return network(network_input(pretrained.processor.resized(PHOTO), None)[None])


@pytest.mark.parametrize("kind", vision.KINDS)
def test_each_model_gets_its_own_processor_and_pooling(kind, tmp_path):
    expected = pooled_by_transformers(kind, *vision.save(kind, tmp_path), PHOTO)
    found = pooled_here(Pretrained.read(f"hf:{tmp_path}"))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4 * expected.abs().max().item())


@pytest.mark.parametrize("form", ["nested", "without its class"])
def test_settings_are_found_in_each_form_that_the_hub_has(form, tmp_path):
    expected = pooled_by_transformers("clip", *vision.save("clip", tmp_path), PHOTO)
    path = tmp_path / "preprocessor_config.json"
    settings = json.loads(path.read_text())
    path.unlink()
    if form == "nested":
        path, settings = tmp_path / "processor_config.json", {"image_processor": settings}
    else:
        del settings["image_processor_type"]
    path.write_text(json.dumps(settings))
    found = pooled_here(Pretrained.read(f"hf:{tmp_path}"))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_a_processor_that_exists_only_for_torchvision_is_followed_without_it(tmp_path):
    settings = {"image_processor_type": "DINOv3ViTImageProcessorFast", "size": vision.SQUARE}
    settings |= {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.2, 0.1]}
    (tmp_path / "config.json").write_text('{"model_type": "dinov3_vit"}')
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    expected = Pixels((0.5, 0.4, 0.3), (0.2, 0.2, 0.1), (16, 16))
    assert ImageProcessor.find(tmp_path).pixels == expected


def test_a_timm_model_names_the_library_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    config = {"architecture": "resnet18", "pretrained_cfg": {"input_size": [3, 224, 224]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(InputError, match="pip install timm"):
        Pretrained.read(f"hf:{tmp_path}")


def test_other_settings_of_the_processor_give_another_digest(tmp_path):
    _, processor = vision.save("vit", tmp_path)
    before = Pretrained.read(f"hf:{tmp_path}").digest
    type(processor)(size=vision.SQUARE, resample=0).save_pretrained(tmp_path)
    assert Pretrained.read(f"hf:{tmp_path}").digest != before


@pytest.mark.parametrize("kind", ["vit", "beit"])
def test_a_saved_model_of_format_2_keeps_its_mean_over_all_tokens(kind, tmp_path):
    model, _ = vision.save(kind, tmp_path)
    pixels = Pixels((0.5, 0.4, 0.3), (0.2, 0.2, 0.1), (16, 16))
    stored = replace(
        Pretrained.read(f"hf:{tmp_path}"), pixels=pixels, processor=None, pooling="mean"
    )
    network = FineTuned(stored, 2, blank=True).eval()
    weights = {k: v for k, v in model.state_dict().items() if not k.startswith("pooler.")}
    network.body.load_state_dict(weights)
    image = torch.randint(256, (2, 3, 16, 16))
    mean, std = torch.tensor(pixels[:2])[..., None, None]
    expected = network.head(model((image / 255 - mean) / std)[0].mean(1))
    torch.testing.assert_close(network(image / 64 - 2), expected)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["clip", "siglip", "beit"])
def test_a_study_and_its_saved_model_show_images_as_the_processor_does(kind, tmp_path):
    """With the body frozen, the head on transformers' own output must give the same answers."""
    model, processor = vision.save(kind, tmp_path / "net")
    source = {**TINY, "data": {"pets": {"folder": str(examples.pets(tmp_path / "pets"))}}}
    settings = "datasets=pets", f"models=hf:{tmp_path}/net", "methods=concrete-heldout", "seeds=1"
    settings += "pretrained.lr_share=0", "inference=mean", "train.precision=float32"
    tidy, _ = record(tmp_path / "out", *settings, source=source)
    shutil.rmtree(tmp_path / "net")

    study = StudyFolder(tmp_path / "out")
    tested = predictions(study.finished_runs(), study.manifest).query("inference == 'mean'")
    files = [tmp_path / "pets" / name for name in tested.file]
    saved = Pool([tidy.runs[0].model])
    head = saved.members[0].networks[0][0].network.head
    images = (np.asarray(Image.open(file)) for file in files)
    pooled = torch.cat([pooled_by_transformers(kind, model, processor, image) for image in images])
    expected = head(pooled).softmax(1)[:, 0].detach()
    np.testing.assert_allclose(tested.probability_cat, expected, atol=1e-4)
    np.testing.assert_allclose(classify(saved, files).probability_cat, expected, atol=1e-4)


DATAMODULE = """
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, TensorDataset


def loader(seed):
    x = torch.randn(16, 3, 16, 16, generator=torch.Generator().manual_seed(seed))
    return DataLoader(TensorDataset(x, torch.arange(16) % 2), batch_size=4)


class Data(LightningDataModule):
    def train_dataloader(self):
        return loader(0)

    def val_dataloader(self):
        return loader(1)

    def test_dataloader(self):
        return loader(2)
"""


def test_a_datamodules_images_are_not_normalised_again(tmp_path):
    model, _ = vision.save("vit", tmp_path / "net")
    (tmp_path / "data.py").write_text(DATAMODULE)
    source = {**TINY, "data": {"own": {"datamodule": f"{tmp_path}/data.py:Data"}}}
    settings = "datasets=own", f"models=hf:{tmp_path}/net", "methods=none", "seeds=1"
    tidy, _ = record(tmp_path / "out", *settings, "pretrained.lr_share=0", source=source)
    network = SavedModel(tidy.runs[0].model).networks[0][0].network.eval()
    x = torch.randn(2, 3, 16, 16)
    torch.testing.assert_close(network(x), network.head(model(x).last_hidden_state[:, 0]))
