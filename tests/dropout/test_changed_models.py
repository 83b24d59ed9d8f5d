"""Conversion and the KL term, on unusual layers and on models that change after `convert`."""

import pytest
import torch
import transformers as hf
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune

from study import convert, dropout_rates, kl_divergence, to_plain_dropout
from tests.dropout import networks
from tests.dropout.test_conversion import quietly


def naive_kl(weight, p, features, centre=0):
    """Return one layer's KL term from its formula, at a length scale of 1."""
    distance = (weight - centre).square().sum() + weight.square().sum() * p / (1 - p)
    return distance / 2 - features * torch.distributions.Bernoulli(p).entropy()


def from_pretrained(model, folder):
    model.save_pretrained(folder)
    return type(model).from_pretrained(folder)


@pytest.mark.parametrize("where", ["all", "dropout", "in-place"])
def test_a_pretrained_weight_is_not_pulled_towards_zero(where, tmp_path):
    model = convert(from_pretrained(networks.bert(), tmp_path), 1e-6, where=where)
    kl_divergence(model, 1.0).backward()
    assert model.classifier.weight.grad.abs().max() < 1e-6


class Inherits(nn.Dropout):
    pass


class AlwaysOn(nn.Dropout):
    def forward(self, x):
        return functional.dropout(x, self.p, True)


@pytest.mark.parametrize("example", [None, torch.ones(2, 3)])
@pytest.mark.parametrize("kind", [Inherits, AlwaysOn])
def test_a_subclass_of_dropout_is_replaced(kind, example):
    layers = nn.Linear(3, 3), kind(0.5), nn.Linear(3, 3), nn.Dropout(0.2), nn.Linear(3, 1)
    model = convert(nn.Sequential(*layers), where="dropout", example=example)
    assert list(dropout_rates(model)) == ["2", "4"]
    assert type(to_plain_dropout(model)[1]) is kind


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("where", ["all", "dropout", "in-place"])
@pytest.mark.parametrize(
    "computed",
    [
        nn.utils.weight_norm,
        parametrizations.weight_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ],
)
def test_a_computed_weight_converts_and_has_its_kl_term(computed, where):
    original, x = nn.Sequential(nn.Dropout(0.2), computed(nn.Linear(4, 3))), torch.randn(5, 4)
    model = convert(original, 0.2, where=where)
    assert len(dropout_rates(model)) == 1
    model.load_state_dict(model.state_dict())
    model(x).sum().backward()
    model.zero_grad()
    for network in (model, original):
        for name, parameter in network.named_parameters():
            if not name.endswith("logit"):
                parameter.data *= 2
    with torch.no_grad():
        expected_output = original.eval()(x)
    original(x)
    found, expected = kl_divergence(model, 1.0), naive_kl(original[1].weight, 0.2, 4)
    torch.testing.assert_close(found, expected)
    (found + expected).backward()
    gradients = [p.grad for name, p in model.named_parameters() if not name.endswith("logit")]
    torch.testing.assert_close(gradients, [p.grad for p in original.parameters()])
    torch.testing.assert_close(to_plain_dropout(model).eval()(x), expected_output)


@pytest.mark.parametrize("size", [15, 25])
def test_resized_embeddings_keep_the_centre_of_their_old_rows(size, tmp_path):
    model = from_pretrained(networks.bert(max_position_embeddings=8), tmp_path)
    model = convert(model, where="in-place")
    embeddings = model.bert.embeddings
    old = embeddings.word_embeddings.weight.detach().clone()
    embeddings.word_embeddings.weight.data += 0.5
    weight = model.resize_token_embeddings(size, mean_resizing=False).weight
    centre = torch.cat([old[:size], weight[20:].detach()])
    torch.testing.assert_close(kl_divergence(embeddings, 1.0), naive_kl(weight, 0.1, 16, centre))


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("where", ["all", "in-place"])
def test_a_language_model_trains_after_its_vocabulary_grows(where, tied, tmp_path):
    config = networks.gpt2().config
    config.tie_word_embeddings = tied
    model = quietly(from_pretrained(hf.GPT2LMHeadModel(config), tmp_path), where=where).train()
    model.resize_token_embeddings(25, mean_resizing=False)
    logits = model(torch.tensor([[1, 24]])).logits
    (logits.sum() + kl_divergence(model, 1.0)).backward()
    assert logits.shape == (1, 2, 25)
    assert (model.lm_head.weight is model.transformer.wte.weight) == tied
    assert ("lm_head" in dropout_rates(model)) == (where == "all")


def test_a_new_head_takes_over_the_pairing():
    model = convert(nn.Sequential(nn.Dropout(0.2), nn.Linear(4, 3)), where="in-place")
    model[1] = nn.Linear(4, 7)
    torch.testing.assert_close(kl_divergence(model, 1.0), naive_kl(model[1].weight, 0.2, 4))


@pytest.mark.parametrize("where", ["all", "in-place"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_the_kl_term_after_a_change_of_dtype_and_freezing(dtype, where):
    network = nn.Sequential(nn.Dropout(0.2), nn.Linear(4, 3))
    model = convert(network, 0.2, where=where, pretrained=True).to(dtype)
    assert list(dropout_rates(model).values()) == pytest.approx([0.2])
    weight = model[1].weight.requires_grad_(False)
    centre = weight.double().clone()
    weight += 0.5
    assert model(torch.ones(2, 4, dtype=dtype)).dtype == dtype
    (logit,) = (p for name, p in model.named_parameters() if name.endswith("logit"))
    terms = kl_divergence(model, 1.0), naive_kl(weight.double(), logit.sigmoid(), 4, centre)
    assert terms[0].item() == pytest.approx(terms[1].item(), abs=1e-5)
    torch.testing.assert_close(*(torch.autograd.grad(kl, logit) for kl in terms))
    assert kl_divergence(model.to("meta"), 1.0).is_meta


def step(model, inputs):
    loss = model(**inputs)[0].square().mean() + kl_divergence(model, 1.0) / 100
    loss.backward()


def llama():
    """Return a model whose only dropout is a number, which evaluation mode does not read."""
    return hf.LlamaModel(hf.LlamaConfig(vocab_size=20, attention_dropout=0.1, **networks.SIZES))


@pytest.mark.parametrize(
    ("build", "where"), [(networks.bert, "all"), (networks.bert, "in-place"), (llama, "in-place")]
)
def test_training_in_evaluation_mode_is_an_error(build, where, tmp_path):
    model, (inputs, _) = convert(from_pretrained(build(), tmp_path), where=where), networks.tokens()
    expected = kl_divergence(model, 1.0).item()
    model(**inputs)
    with pytest.raises(RuntimeError, match=r"Call model\.train\(\)"):
        kl_divergence(model, 1.0)
    with torch.no_grad():
        assert kl_divergence(model, 1.0).item() == expected
    step(model.train(), inputs)

    model.eval()(**inputs)  # A validation loss may be logged without no_grad, but not trained on.
    assert kl_divergence(model, 1.0).item() == expected
    with pytest.raises(RuntimeError, match=r"Call model\.train\(\)"):
        step(model, inputs)


def test_a_part_may_stay_in_evaluation_mode_only_with_frozen_rates():
    model, (inputs, _) = convert(networks.bert(), where="in-place"), networks.tokens()
    model.bert.eval()
    with pytest.raises(RuntimeError, match=r"'bert\.embeddings\.dropout' and 6 more"):
        step(model, inputs)
    model.bert.requires_grad_(False)
    step(model, inputs)
    assert model.dropout.logit.grad != 0
