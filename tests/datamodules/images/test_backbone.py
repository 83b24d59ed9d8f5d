"""A frozen backbone's features. The backbones are tiny and local, so nothing is downloaded."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from datamodules.builtin import shapes
from datamodules.core.descriptions import LoaderSettings, Transforms
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from datamodules.images.backbone import Backbone, release_model
from study.predict.frames import segment
from study.saved_models.loading import SavedModel
from tests.helpers import record, trained
from tests.models import vision

transformers = pytest.importorskip("transformers")


def save_backbone(folder, seed):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 12, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 28}
    model = transformers.Dinov2Model(transformers.Dinov2Config(**sizes, patch_size=4))
    model.save_pretrained(folder)
    return model.eval()


def test_inputs_hold_the_backbones_tokens_and_their_own_pixels(tmp_path):
    model, scenes = save_backbone(tmp_path, 0), shapes.load().sample(1)
    loading = LoaderSettings(
        8,
        1,
        1,
        transforms=Transforms(crop=16, flip=True, backbone=Backbone(str(tmp_path), 4, (-1,))),
    )
    assert scenes.prepare(loading) > 0

    crops = {}
    for flipped in (False, True):
        image = torch.tensor(scenes.train[0].read()[0]).permute(2, 0, 1).flip([2] * flipped)
        mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        tokens = model(((image / 255 - mean) / std)[None]).last_hidden_state[0, 1:]
        for top, left in np.ndindex(3, 5):
            pixels = image[:, 4 * top : 4 * top + 16, 4 * left : 4 * left + 16]
            features = tokens.T.view(12, 6, 8)[:, top : top + 4, left : left + 4]
            crops[pixels.numpy().tobytes()] = features, flipped

    seen = set()
    for (x,), _ in scenes.datamodule(Member(0), loading).train_dataloader():
        pixels = (torch.pixel_shuffle(x[12:], 4) + 2) * 64
        features, flipped = crops[pixels.byte().numpy().tobytes()]
        torch.testing.assert_close(x[:12], features, rtol=0, atol=0.02)
        seen.add(flipped)
    assert seen == {False, True}


@pytest.mark.slow
def test_features_are_computed_once_and_results_follow_the_weights(tmp_path, monkeypatch, capsys):
    from study.commands import running
    from study.commands.preparation import prepare

    calls, features = [], Backbone.features
    monkeypatch.setattr(Backbone, "features", lambda *a: calls.append(1) or features(*a))
    save_backbone(tmp_path / "a", 1)
    shutil.copytree(tmp_path / "a", tmp_path / "moved")
    save_backbone(tmp_path / "other", 2)
    study = "datasets=shapes", "models=pretrained-head", "model.width=4", "backbone.cell=4"
    study += "train.steps=4", "train.batch_size=2", "methods=fixed,concrete-heldout", "seeds=1"

    def run(name):
        return record(tmp_path / "out", *study, f"backbone.source={tmp_path / name}")

    tidy, jobs = run("a")
    assert (set(tidy.results.status), trained(jobs), len(calls)) == ({"ok"}, 2, 128 + 64)
    assert not run("moved")[1]
    extended = running.execute(prepare(tmp_path / "out", ["seeds=2"]), workers=0)
    assert len(calls) == 128 + 64
    assert extended.manifest.feature_seconds["shapes"] > 0
    assert "once for all" in capsys.readouterr().out
    assert trained(run("other")[1]) == 2


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("backbone.cell=5", "must divide"),
        ("backbone.blocks=7", "from -4 to 3"),
        ("", "lacks config"),
    ],
)
def test_a_backbone_that_cannot_work_is_refused_before_training(tmp_path, setting, message):
    (tmp_path / "net").mkdir()
    if setting:
        save_backbone(tmp_path / "net", 0)
    study = "datasets=shapes", "models=pretrained-head", f"backbone.source={tmp_path / 'net'}"
    with pytest.raises(InputError, match=message):
        record(tmp_path / "out", *study, "backbone.cell=4", setting or "seeds=1")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["vit", "beit", "clip", "siglip", "mae"])
def test_features_come_from_the_backbones_own_normalisation(kind, tmp_path):
    model, processor = vision.save(kind, tmp_path)
    image = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    pixels = processor(image, do_resize=False, do_center_crop=False, return_tensors="pt")
    if kind == "mae":
        model.config.mask_ratio, pixels["noise"] = 0.0, torch.arange(16)[None]
    body = getattr(model, "vision_model", model)
    tokens = body(**pixels, output_hidden_states=True).hidden_states[-1][0, -16:]
    expected = torch.layer_norm(tokens, tokens.shape[1:]).view(4, 4, -1).detach()
    found = Backbone(str(tmp_path), 4, (-1,)).features(image, mixed=False)
    np.testing.assert_allclose(found, expected, atol=0.005)


def test_only_another_normalisation_than_imagenets_changes_the_digest(tmp_path):
    save_backbone(tmp_path, 0)
    without = Backbone(str(tmp_path), 4, (-1,)).digest
    assert without.endswith("/4/(-1,)")
    imagenet = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    transformers.BitImageProcessorPil(**imagenet).save_pretrained(tmp_path)
    assert Backbone(str(tmp_path), 4, (-1,)).digest == without
    transformers.ViTImageProcessorPil().save_pretrained(tmp_path)
    assert Backbone(str(tmp_path), 4, (-1,)).digest != without


def test_a_backbone_that_lacks_its_processor_or_some_weights_is_refused(tmp_path):
    vision.save("vit", tmp_path)
    (tmp_path / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match=r"has no preprocessor_config\.json"):
        Backbone(str(tmp_path), 4, (-1,)).version.folder()
    weights = load_file(tmp_path / "model.safetensors")
    del weights["embeddings.position_embeddings"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"lacks 1 of .* embeddings\.position_embeddings"):
        Backbone(str(tmp_path), 4, (-1,)).version.folder()


def test_a_saved_model_is_refused_while_its_backbone_is_another(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_backbone(tmp_path / "net", 1)
    study = "datasets=shapes", "models=pretrained-head", "model.width=4", "backbone.cell=4"
    study += "train.steps=2", "train.batch_size=2", "seeds=1", "backbone.source=net"
    saved = record(tmp_path / "out", *study)[0].runs[0].model
    Image.fromarray(shapes.load().test[0].read()[0]).save(frame := tmp_path / "frame.png")
    monkeypatch.chdir(saved)
    running = SavedModel(alone := shutil.copytree(saved, tmp_path / "alone"))
    before = segment(running, frame)

    save_backbone(tmp_path / "net", 2)
    with pytest.raises(InputError, match="net has changed"):
        SavedModel(alone)
    np.testing.assert_equal(segment(running, frame), before)

    # In format 2 the digest stood in the study folder alone.
    card = json.loads((saved / "model.json").read_text())
    del card["code"]["backbone"]
    card["settings"]["backbone.source"] = str(tmp_path / "net")
    (saved / "model.json").write_text(json.dumps(card | {"format": 2}))
    with pytest.raises(InputError, match="net has changed"):
        SavedModel(saved)

    save_backbone(tmp_path / "net", 1)
    release_model()
    for folder in (alone, saved):
        np.testing.assert_equal(segment(SavedModel(folder), frame), before)
