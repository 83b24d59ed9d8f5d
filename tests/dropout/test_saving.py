"""Learned rates survive saving, and `to_plain_dropout` gives the user's architecture back."""

import json
import pickle
import subprocess
import sys
import warnings
from copy import deepcopy

import peft
import pytest
import torch
import transformers as hf
from torch import nn
from torch.nn import functional

from study import RateOptimizer, convert, dropout_rates, kl_divergence, mc_predict, to_plain_dropout
from study.dropout.exporting import _ForwardingSequential
from study.dropout.layers import dropout_layers, leaders
from tests.dropout import networks
from tests.dropout.test_conversion import Residual, Transformer, UNet, images, quietly


def with_distinct_rates(model):
    for layer in leaders(dropout_layers(model)).values():
        layer.logit.data.uniform_(-1.5, 0)
    return model


def lora_bert(folder, task_type="SEQ_CLS"):
    networks.bert().save_pretrained(folder)
    base = hf.BertForSequenceClassification.from_pretrained(folder)
    config = peft.LoraConfig(task_type=task_type, r=2, lora_dropout=0.1, init_lora_weights=False)
    return peft.get_peft_model(base, config)


@pytest.mark.parametrize("options", [{}, {"where": "in-place"}, {"where": "in-place", "tie": True}])
def test_convert_takes_the_rates_back(options):
    learned = with_distinct_rates(convert(networks.bert(), **options))
    again = convert(networks.bert(), dropout_rates(learned), **options)
    for name, layer in dropout_layers(learned).items():
        assert dropout_layers(again)[name].rate == pytest.approx(layer.rate)


@pytest.mark.parametrize(
    ("rates", "message"), [({"haed": 0.2}, "no rate named 'haed'.*head"), ({"head": 1}, "below 1")]
)
def test_wrong_rates_are_refused(rates, message):
    with pytest.raises(ValueError, match=message):
        convert(networks.lstm(), rates)


@pytest.mark.parametrize("export", [deepcopy, to_plain_dropout])
@pytest.mark.parametrize("where", ["all", "dropout", "in-place"])
def test_a_saved_model_converts_at_its_learned_rates(where, export, tmp_path):
    original = networks.bert()
    model = with_distinct_rates(convert(original, where=where))
    export(model).save_pretrained(tmp_path)
    loaded = hf.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert dropout_rates(convert(loaded)) == pytest.approx(dropout_rates(model))
    assert {round(rate, 5) for rate in dropout_rates(convert(loaded, 0.7)).values()} == {0.7}
    assert "learned_dropout" not in original.config.to_dict()


def test_the_rates_of_a_body_load_under_a_head(tmp_path):
    model = with_distinct_rates(convert(nn.ModuleDict({"net": networks.bert()}), where="in-place"))
    model.net.bert.save_pretrained(tmp_path)
    loaded = convert(hf.BertForSequenceClassification.from_pretrained(tmp_path))
    assert dropout_rates(loaded.bert) == pytest.approx(dropout_rates(model.net.bert))
    with pytest.warns(UserWarning, match="saved rates, such as .* have no place"):
        convert(hf.BertModel.from_pretrained(tmp_path), include="embeddings")


RELOAD = """
import json, sys, peft, torch, transformers
from study import RateOptimizer, convert, dropout_rates, mc_predict, to_plain_dropout

base = transformers.BertForSequenceClassification.from_pretrained(sys.argv[1] + "/base")
model = convert(peft.PeftModel.from_pretrained(base, sys.argv[1] + "/adapter"))
inputs = torch.load(sys.argv[1] + "/inputs.pt")
torch.manual_seed(1)
samples = mc_predict(model, inputs, 3).logits
merged = to_plain_dropout(model).merge_and_unload()
print(json.dumps([dropout_rates(model), samples.tolist(), merged(**inputs).logits.tolist()]))
"""


@pytest.mark.slow
def test_a_lora_adapter_trains_and_is_reloaded_sampled_and_merged_in_a_new_process(tmp_path):
    adapted, (inputs, labels) = lora_bert(tmp_path / "base"), networks.padded()
    with warnings.catch_warnings(action="error", category=UserWarning):
        model = convert(adapted, where="in-place").train()
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(10):
        optimiser.zero_grad()
        nll = functional.cross_entropy(model(**inputs).logits, labels)
        (nll + kl_divergence(model, 1.0) / 100).backward()
        optimiser.step()
    assert min(abs(rate - 0.1) for rate in dropout_rates(model).values()) > 0.002
    model.save_pretrained(tmp_path / "adapter")
    torch.save(inputs, tmp_path / "inputs.pt")

    printed = subprocess.check_output([sys.executable, "-c", RELOAD, tmp_path], text=True)
    rates, samples, merged = json.loads(printed.splitlines()[-1])
    assert rates == pytest.approx(dropout_rates(model))
    torch.manual_seed(1)
    torch.testing.assert_close(torch.tensor(samples), mc_predict(model, inputs, 3).logits)
    torch.testing.assert_close(torch.tensor(merged), model.eval()(**inputs).logits)


def test_an_adapter_with_rates_learned_in_place_reloads_without_a_warning(tmp_path):
    model = with_distinct_rates(convert(lora_bert(tmp_path / "base"), where="in-place"))
    model.save_pretrained(tmp_path / "adapter")
    base = hf.BertForSequenceClassification.from_pretrained(tmp_path / "base")
    with warnings.catch_warnings(action="error", category=UserWarning):
        loaded = convert(peft.PeftModel.from_pretrained(base, tmp_path / "adapter"))
    assert dropout_rates(loaded) == pytest.approx(dropout_rates(model))


def test_loading_an_inactive_adapter_sets_only_its_own_rates(tmp_path):
    saved = with_distinct_rates(convert(lora_bert(tmp_path / "base"), where="in-place"))
    saved.save_pretrained(tmp_path / "adapter")
    adapted = lora_bert(tmp_path / "other base")
    adapted.add_adapter("second", deepcopy(adapted.peft_config["default"]))
    model = convert(adapted, where="in-place")
    expected = dropout_rates(model)
    for name, rate in dropout_rates(saved).items():
        if "lora_dropout" in name:
            expected[name.replace("default", "second")] = rate
    model.load_adapter(tmp_path / "adapter", "second")
    assert dropout_rates(model) == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model has not called")
@pytest.mark.parametrize("task_type", ["SEQ_CLS", None])
@pytest.mark.parametrize("where", ["all", "dropout", "in-place"])
def test_every_conversion_of_an_adapter_reloads_and_merges(where, task_type, tmp_path):
    inputs, _ = networks.padded()
    with warnings.catch_warnings(action="error", category=UserWarning):
        model = convert(lora_bert(tmp_path / "base", task_type), where=where).eval()
    expected = with_distinct_rates(model)(**inputs).logits
    rates = dropout_rates(model)
    model.save_pretrained(tmp_path / "adapter")

    base = hf.BertForSequenceClassification.from_pretrained(tmp_path / "base")
    loaded = convert(peft.PeftModel.from_pretrained(base, tmp_path / "adapter", "mine"))
    torch.testing.assert_close(loaded(**inputs).logits, expected)
    found = {name.replace("mine", "default"): rate for name, rate in dropout_rates(loaded).items()}
    assert found == pytest.approx(rates)

    with_distinct_rates(model).load_adapter(tmp_path / "adapter", "default")
    assert dropout_rates(model) == pytest.approx(rates)

    merged = to_plain_dropout(model).merge_and_unload()
    torch.testing.assert_close(merged(**inputs).logits, expected)
    assert merged.state_dict().keys() == networks.bert().state_dict().keys()
    merged.save_pretrained(tmp_path / "merged")
    again = dropout_rates(convert(type(merged).from_pretrained(tmp_path / "merged")))
    name = "bert.embeddings.dropout" if where == "in-place" else "classifier"
    assert any(again[name] == pytest.approx(rate) for key, rate in rates.items() if name in key)


def test_an_adapter_that_is_named_by_its_hub_id_brings_its_rates(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    saved = with_distinct_rates(convert(lora_bert(tmp_path / "base"), where="in-place"))
    revision = "0" * 40
    saved.save_pretrained(tmp_path / "models--team--adapter" / "snapshots" / revision)
    model = convert(lora_bert(tmp_path / "other base"), where="in-place")
    cached = {"cache_dir": str(tmp_path), "revision": revision, "local_files_only": True}
    model.load_adapter("team/adapter", "default", **cached)
    assert dropout_rates(model) == pytest.approx(dropout_rates(saved))


def test_auto_peft_model_loads_the_rates(tmp_path):
    model = with_distinct_rates(convert(lora_bert(tmp_path / "base", None), where="in-place"))
    to_plain_dropout(model).save_pretrained(tmp_path / "adapter")
    loaded = convert(peft.AutoPeftModel.from_pretrained(tmp_path / "adapter"))
    assert dropout_rates(loaded) == pytest.approx(dropout_rates(model))


class Upsampling(UNet):
    def forward(self, x):
        skip = self.first(x).relu()
        x = self.up(self.down(skip).relu(), list(skip.shape))
        return self.last(torch.cat([x, skip], 1)).mean((2, 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "where"),
    [(Upsampling, "all")]
    + [(network, where) for network in (Residual, Transformer) for where in ("all", "in-place")],
)
def test_the_plain_model_has_the_original_classes_and_can_be_scripted_and_exported(network, where):
    original, (x, _) = network().eval(), images()
    model = with_distinct_rates(quietly(original, where=where))
    expected = model(x)
    plain = to_plain_dropout(model)
    for name, module in original.named_modules():
        assert type(plain.get_submodule(name)) is type(module)
    assert list(plain.state_dict()) == list(original.state_dict())
    scripted = torch.jit.script(plain)
    torch.testing.assert_close(scripted(x), expected)
    torch.testing.assert_close(torch.export.export(plain, (x,)).module()(x), expected)
    outputs = []
    for each in (plain, scripted):
        torch.manual_seed(1)
        with torch.no_grad():  # With gradients, TorchScript draws its masks in another way.
            outputs.append(each.train()(x))
    torch.testing.assert_close(*outputs)


def test_the_plain_model_drops_at_the_learned_rates():
    network = nn.Sequential(nn.Linear(1, 1, False), nn.Dropout(0.5), nn.Linear(1, 1, False))
    for weight in network.parameters():
        nn.init.ones_(weight)
    plain = to_plain_dropout(convert(network, {"0": 0.2, "2": 0.3}))
    assert (plain[0].input_dropout.p, plain[1].p) == pytest.approx((0.2, 0.3))
    for model in (plain, to_plain_dropout(convert(plain, {"0": 0.2, "2": 0.3}))):
        outputs = model(torch.ones(20_000, 1))
        assert outputs.unique().tolist() == pytest.approx([0, 1 / 0.56])
        assert (outputs != 0).float().mean() == pytest.approx(0.56, abs=0.015)


@pytest.mark.parametrize(
    "options",
    [
        {"where": "in-place", "tie": True},
        {"where": "in-place", "tie": ["*.attention", "*"]},
        {"where": "in-place", "exclude": "bert.embeddings"},
        {"include": "classifier"},
    ],
)
def test_ties_and_patterns_survive_saving(options, tmp_path):
    model = with_distinct_rates(convert(networks.bert(), **options))
    model.save_pretrained(tmp_path)
    loaded = hf.BertForSequenceClassification.from_pretrained(tmp_path)
    assert dropout_rates(convert(loaded)) == pytest.approx(dropout_rates(model))
    untied = {name: layer.rate for name, layer in dropout_layers(model).items()}
    assert dropout_rates(convert(loaded, tie=False)) == pytest.approx(untied)


def test_rates_learn_and_are_saved_under_an_adapter_that_came_later(tmp_path):
    networks.bert().save_pretrained(tmp_path / "base")
    base = hf.BertForSequenceClassification.from_pretrained(tmp_path / "base")
    config = peft.LoraConfig(task_type="SEQ_CLS", r=2)
    model = peft.get_peft_model(convert(base, where="in-place", tie=True), config).train()
    inputs, labels = networks.padded()
    rates = RateOptimizer(model, targets=8)
    model(**inputs, labels=labels).loss.backward()
    rates.step()
    assert min(abs(rate - 0.1) for rate in dropout_rates(model).values()) > 0.002
    model.save_pretrained(tmp_path / "adapter")
    loaded = convert(peft.PeftModel.from_pretrained(base, tmp_path / "adapter"))
    assert dropout_rates(loaded) == pytest.approx(dropout_rates(model))


def test_convert_takes_the_rates_of_a_compiled_and_wrapped_model():
    model = with_distinct_rates(convert(networks.lstm()))
    rates = dropout_rates(torch.compile(nn.DataParallel(model), backend="eager"))
    assert dropout_rates(convert(networks.lstm(), rates)) == pytest.approx(dropout_rates(model))


def test_a_plain_model_that_an_earlier_release_pickled_opens():
    model = nn.Sequential(_ForwardingSequential(nn.Dropout(0.3), nn.Linear(4, 2))).eval()
    # Protocol 0 names a class on a line of its own, so this gives the name that was written then.
    pickled = pickle.dumps(model, protocol=0).replace(b"_ForwardingSequential\n", b"_Lending\n")
    assert b"study.dropout.exporting\n_Lending\n" in pickled
    loaded, x = pickle.loads(pickled), torch.randn(3, 4)
    assert torch.equal(loaded(x), model(x))
    assert loaded[0].out_features == 2
