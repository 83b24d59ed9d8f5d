"""Hugging Face models for text in a study, as real classes at tiny sizes."""

import shutil
import sys
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from datamodules.core.bodies import load_body
from datamodules.core.errors import InputError
from datamodules.core.pretrained import Pretrained
from datamodules.core.tokenizer import Tokenizer
from datamodules.text.datamodule import padded
from study.config.user_files import data_options
from study.dropout import convert
from study.dropout.modes import forcing
from study.models.pretrained import FineTuned
from study.predict.command import for_table
from study.predict.finding import Wanted, find_model
from tests import examples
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


@pytest.mark.slow
def test_text_is_learned_and_its_saved_model_needs_no_checkpoint(bert, tmp_path):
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
    assert "Texts past the model's 8 tokens, which are read in several windows: 1." in notes


def test_a_checkpoint_that_lacks_weights_of_its_body_is_refused(bert, tmp_path):
    weights = load_file("bert/model.safetensors")
    del weights["encoder.layer.1.output.dense.weight"]
    save_file(weights, "bert/model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"lacks 1 of .* encoder\.layer\.1\.output\.dense\.weight"):
        reviews("train.steps=2")
    assert not (tmp_path / "out").exists()


def test_a_checkpoint_may_lack_the_parts_that_are_not_used(bert):
    hf.BertForMaskedLM(bert.config).save_pretrained("bert")  # It has no pooler.
    config = hf.T5Config(vocab_size=10, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    (encoder := hf.T5EncoderModel(config).eval()).save_pretrained("t5")
    assert Pretrained.read("hf:bert").tokenizer
    x = torch.tensor([[5, 6, 7]])
    body = load_body(Path("t5"), "t5", for_images=False)
    torch.testing.assert_close(body(input_ids=x)[0], encoder(input_ids=x)[0])


def test_weights_that_change_within_one_process_are_trained_again(bert):
    first = reviews("train.steps=2").results.nll
    examples.bert("bert")
    assert set(reviews("train.steps=2").results.nll).isdisjoint(first)


def pooled_by_transformers(bert, windows):
    tokenizer = hf.AutoTokenizer.from_pretrained("bert")
    states = [bert(**tokenizer(*window, return_tensors="pt"))[0][0] for window in windows]
    return torch.cat(states).mean(0)


@pytest.mark.parametrize(
    "cases",
    [
        {
            "good film": [["good film"]],
            "a " * 6 + "very " * 6 + "bad": [["a " * 6], ["very " * 6], ["bad"]],
            "": [[""]],
        },
        {("good", "a bad film"): [["good", "a bad film"]], ("a", "bad"): [["a", "bad"]]},
        {
            ("good", "a a a a very bad"): [["good", "a a a a"], ["good", "very bad"]],
            ("a a good", "bad bad bad film"): [["a a", "bad bad bad"], ["good", "film"]],
            ("a", "bad"): [["a", "bad"]],
        },
    ],
    ids=["long texts", "pairs", "long pairs"],
)
def test_pairs_and_long_texts_are_read_whole_as_transformers_reads_their_windows(cases, bert):
    pretrained = Pretrained.read("hf:bert")
    network = FineTuned(pretrained, 2, blank=False).eval()
    expected = torch.stack([pooled_by_transformers(bert, windows) for windows in cases.values()])
    found = network(padded(pretrained.tokenizer(list(cases)).tokens))
    torch.testing.assert_close(found, network.head(expected))

    weight = "embeddings.word_embeddings.weight"
    (gradient,) = torch.autograd.grad(found.sum(), network.body.get_parameter(weight))
    (right,) = torch.autograd.grad(network.head(expected).sum(), bert.get_parameter(weight))
    torch.testing.assert_close(gradient, right)


def test_windows_that_are_computed_again_get_the_same_masks(bert, monkeypatch):
    pretrained = Pretrained.read("hf:bert")
    network = convert(FineTuned(pretrained, 2, blank=False), where="in-place").eval()
    x = padded(pretrained.tokenizer(["a very good film " * 4, "bad"]).tokens)

    def gradients():
        torch.manual_seed(0)
        with forcing(network, "relaxed"):
            outputs = network(x)
        return torch.autograd.grad(outputs.sum(), list(network.parameters()))

    found = gradients()
    monkeypatch.setattr("study.models.pretrained.checkpoint", lambda run, x, **_: run(x))
    torch.testing.assert_close(found, gradients())


def test_a_saved_tokenizer_of_format_2_still_cuts(bert):
    stored = Tokenizer(Pretrained.read("hf:bert").tokenizer.description, 8)
    text = "a very good film " * 5
    expected = hf.AutoTokenizer.from_pretrained("bert")(text, truncation=True, max_length=8)
    assert stored([text]).tokens[0].tolist() == expected.input_ids


@pytest.mark.slow
def test_the_end_of_a_long_text_counts_unless_the_user_cuts_it(bert):
    frame = examples.reviews()
    frame.assign(review="a " * 6 + frame.mood).to_csv("films.csv", index=False)
    settings = "group_copies=false", *FROM_SCRATCH, "train.steps=120"
    whole = reviews("methods=as-is,concrete-heldout", *settings)
    assert whole.results.accuracy.min() == 1
    assert reviews("pretrained.tokens=8", *settings).results.accuracy.max() < 0.9


@pytest.mark.slow
def test_a_pair_is_learned_from_both_texts_and_predicted_from_both_columns(bert, tmp_path):
    examples.review_pairs().to_csv("pairs.csv", index=False)
    data = data_options(Path("pairs.csv"), "mood", ["first", "second"], None, None, named=False)
    settings = "models=hf:bert", "seeds=1", "group_copies=false", *FROM_SCRATCH, "train.steps=150"
    tidy, _ = record("out", *data, *settings, "methods=fixed")
    assert tidy.results.accuracy.min() == 1

    new = {"second": ["bad a", "good a", "good a"], "first": ["good a", "bad a", "good a"]}
    model = mlflow.pyfunc.load_model(str(tidy.runs[0].model))
    assert list(model.predict(pd.DataFrame(new)).prediction) == [
        "good bad",
        "bad good",
        "good good",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[review, mood]", "both the text and the target"),
        ("[review, Review]", "named twice"),
        ("[a, b, c]", "one column, or two"),
    ],
)
def test_columns_that_make_no_pair_are_refused(text, message, bert):
    with pytest.raises(InputError, match=message):
        reviews(f"text={text}")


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
