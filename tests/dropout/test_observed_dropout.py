"""Dropout is found by what a model does, and looking for it leaves the model as it was."""

import warnings
from copy import deepcopy

import pytest
import torch
import transformers as hf
from torch import nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from study import RateOptimizer, convert, dropout_rates, mc_predict
from study.dropout.layers import dropout_layers
from study.dropout.modes import evaluating, forcing
from study.dropout.stored_sites import match_stored_sites
from tests.dropout import networks

X = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))


class KeepsItsArguments(nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout_rate, self.unused_dropout, self.p, self.rate = 0.2, 0.6, 0.3, 0.5
        self.drop = nn.Dropout(self.dropout_rate)

    def forward(self, x):
        return functional.dropout(self.drop(x), self.p, self.training) * self.rate


@pytest.mark.parametrize("example", [None, X])
def test_only_numbers_that_reach_a_dropout_become_rates(example):
    with warnings.catch_warnings(action="error", category=UserWarning):
        model = convert(KeepsItsArguments(), where="in-place", example=example)
    assert dropout_rates(model) == pytest.approx({"drop": 0.2, "p": 0.3})
    assert (type(model.dropout_rate), type(model.rate)) == (float, float)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout = 0.2

    def forward(self, x):
        x = functional.dropout(x, self.dropout, self.training)
        return functional.dropout(x, 0.4, self.training) if x.ndim == 2 else x


def test_code_that_cannot_be_followed_asks_for_an_example():
    with pytest.warns(UserWarning, match="the model .without example="):
        model = convert(Branching(), where="in-place")
    assert dropout_rates(model) == pytest.approx({"dropout": 0.2})
    observed = convert(Branching(), where="in-place", example=X)
    assert dropout_rates(observed) == pytest.approx({"dropout": 0.2, "dropout_call_0": 0.4})


def opt():
    sizes = {"hidden_size": 8, "ffn_dim": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    return hf.OPTModel(hf.OPTConfig(vocab_size=20, attention_dropout=0.1, **sizes))


def llama():
    return hf.LlamaModel(hf.LlamaConfig(vocab_size=20, attention_dropout=0.1, **networks.SIZES))


@pytest.mark.parametrize(
    "build", [networks.bert, networks.gpt2, opt, llama, lambda: networks.bart(0.1)]
)
def test_without_an_example_transformers_get_the_rates_that_a_pass_shows(build):
    network, (inputs, _) = build().eval(), networks.tokens()
    model = convert(network, where="in-place")
    observed = convert(network, where="in-place", example=inputs)
    assert dropout_layers(model).keys() == dropout_layers(observed).keys()
    assert any("att" in name for name in dropout_layers(model))
    with forcing(model, "gaussian"):
        model(**inputs)[0].square().sum().backward()
    assert all(layer.logit.grad is not None for layer in dropout_layers(model).values())


@pytest.mark.parametrize("has_example", [False, True])
def test_heldout_passes_skip_no_layer(has_example):
    network, (inputs, _) = networks.bart(1e-9).eval(), networks.tokens()
    model = convert(network, 1e-12, where="in-place", example=inputs if has_example else None)
    outputs = []

    def forward(model, batch):
        outputs.append(model(**batch).last_hidden_state)
        return outputs[-1]

    rates = RateOptimizer(model.train(), [inputs], forward=forward, nll=lambda s, _: s.mean())
    rates.step()
    assert len(outputs) == 4
    for output in outputs:
        torch.testing.assert_close(output, network(**inputs).last_hidden_state, atol=1e-3, rtol=0)


class Codebook(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.updates = nn.Embedding(3, 4), 0

    def forward(self, x):
        if self.training:
            self.table.weight.data.mul_(0.5)
            self.updates += 1
        return x + self.table.weight[0]


def test_looking_for_dropout_leaves_a_model_that_updates_itself_alone():
    model = nn.Sequential(Codebook(), nn.Dropout(0.5))
    before = deepcopy(model.state_dict())
    mc_predict(model, X, 2)
    converted = convert(model, where="in-place", example=X)
    for each in (model, converted):
        assert each[0].updates == 0
        assert torch.equal(each[0].table.weight, before["0.table.weight"])


def test_a_stored_rate_before_a_normalised_weight_is_sampled_again():
    """Here the dropout was learned in place, beside the wrapper that now replaces it."""
    model = convert(nn.Sequential(nn.Dropout(0.1), weight_norm(nn.Linear(1, 1))), {"1": 0})
    stored = model.state_dict() | {"0.logit": torch.tensor(0.4).logit()}
    model.load_state_dict(match_stored_sites(model, stored))
    with evaluating(model):
        samples = mc_predict(model, torch.ones(5000, 1), 2)
    assert (samples == model[1].bias).float().mean() == pytest.approx(0.4, abs=0.02)


def test_a_rate_that_stored_weights_lack_is_zero():
    model = convert(nn.Sequential(nn.Dropout(0.1), nn.Dropout(0.3)), where="in-place")
    model.load_state_dict(match_stored_sites(model, {"1.logit": torch.tensor(0.0)}))
    assert dropout_rates(model) == {"0": 0, "1": 0.5}
