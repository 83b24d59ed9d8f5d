"""Hugging Face models in a study, as real classes at tiny sizes."""

import shutil
import sys

import pandas as pd
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from datamodules.core.errors import InputError
from datamodules.core.pretrained import Pretrained
from datamodules.text.datamodule import padded
from study.models.pretrained import FineTuned
from study.predict.command import Wanted, find_model, for_table
from tests import examples
from tests.dropout.networks import SIZES
from tests.helpers import TINY, record

FROM_SCRATCH = "train.steps=40", "pretrained.lr_share=1"  # Its weights are random.


@pytest.fixture
def bert(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples.reviews().to_csv("films.csv", index=False)
    return examples.bert("bert")


def reviews(*settings, model="hf:bert"):
    entry = {"table": "films.csv", "target": "mood", "text": "review"}
    source = {**TINY, "data": {"films": entry}, "datasets": "films", "models": model, "seeds": 1}
    return record("out", *settings, source=source)[0]


def test_texts_are_pooled_over_their_own_tokens_whatever_the_padding(bert, monkeypatch):
    monkeypatch.setattr("study.models.pretrained._SHORT", 2)
    pretrained, texts = (
        Pretrained.read("hf:bert"),
        ["A very good film", "bad", "good film", "good"],
    )
    network = FineTuned(pretrained, 2, blank=False).eval()
    tokenizer = hf.AutoTokenizer.from_pretrained("bert")
    alone = [bert(**tokenizer(text, return_tensors="pt"))[0].mean(1) for text in texts]
    found = network(padded(pretrained.tokenizer(texts)[0]))
    torch.testing.assert_close(found, network.head(torch.cat(alone)))


def test_text_is_learned_and_its_kept_model_needs_no_checkpoint(bert, tmp_path):
    tidy = reviews("methods=fixed,concrete,concrete-heldout", *FROM_SCRATCH)
    results = tidy.results.query("inference == 'mean'").set_index("method")
    assert list(results.accuracy) == [1, 1, 1]
    learned = tidy.dropout.query("method != 'fixed'")
    assert (learned.p_last != learned.p_start).all()

    reviews("methods=none", *FROM_SCRATCH)
    shutil.rmtree("bert")
    model, _ = find_model(tmp_path / "out", Wanted(None, None, None, None)._replace(method="none"))
    pd.DataFrame({"review": ["good film", "bad " * 20]}).to_csv("new.csv", index=False)
    notes = for_table(model, tmp_path / "new.csv", [], tmp_path / "p.csv")
    assert list(pd.read_csv("p.csv").prediction) == ["good", "bad"]
    assert "Texts past the model's 8 tokens, which are cut there: 1." in notes


def test_weights_that_the_checkpoint_lacks_are_named(bert, capsys):
    weights = load_file("bert/model.safetensors")
    del weights["encoder.layer.1.output.dense.weight"]
    save_file(weights, "bert/model.safetensors", {"format": "pt"})
    reviews("train.steps=2")
    assert "encoder.layer.1.output.dense.weight" in "".join(capsys.readouterr().out.split())


def test_a_folder_without_a_tokenizer_is_refused(bert):
    bert.save_pretrained("bare")
    with pytest.raises(InputError, match="bare has no tokenizer"):
        reviews(model="hf:bare")


def test_an_unknown_model_is_named(bert, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="hf:no/such is not a folder, and could not be downloaded"):
        reviews(model="hf:no/such")


def test_a_missing_extra_is_named_with_its_command(bert, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pip install .*\[pretrained\]"):
        reviews(model="hf:./bert")


def test_images_get_the_models_own_normalisation_and_are_learned(tmp_path):
    config = hf.ViTConfig(image_size=16, patch_size=4, **SIZES)
    (vit := hf.ViTModel(config).eval()).save_pretrained(folder := tmp_path / "vit")
    options = '{"size": 16, "image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.2, 0.1]}'
    (folder / "preprocessor_config.json").write_text(options)
    network = FineTuned(Pretrained.read(f"hf:{folder}"), 2, blank=False).eval()
    pixels = torch.randint(256, (2, 3, 16, 16))
    mean, std = torch.tensor([[0.5, 0.4, 0.3], [0.2, 0.2, 0.1]])[..., None, None]
    expected = network.head(vit((pixels / 255 - mean) / std)[0].mean(1))
    torch.testing.assert_close(network(pixels / 64 - 2), expected)

    source = {**TINY, "data": {"pets": {"folder": str(examples.pets(tmp_path / "pets"))}}}
    settings = "datasets=pets", f"models=hf:{folder}", "methods=concrete-heldout", "seeds=1"
    assert record(tmp_path / "out", *settings, source=source)[0].results.accuracy.min() == 1
