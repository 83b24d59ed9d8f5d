"""With an example, calls of `F.dropout` are learned in place."""

import pickle
import warnings
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from study import convert, dropout_rates, kl_divergence, mc_predict, to_plain_dropout
from study.dropout.layers import dropout_layers
from tests.dropout import networks

X = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))


class WithCalls(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = nn.Linear(4, 5), nn.Linear(5, 6), nn.Linear(6, 2)

    def forward(self, x):
        x = self.first(functional.dropout(x, 0.2, self.training))
        x = self.second(functional.dropout(x.relu(), training=self.training, inplace=False))
        if self.training:
            x = functional.dropout(x, p=0.3)
        return self.third(x)


class Checkpointed(WithCalls):
    def layers(self, x):
        return self.first(functional.dropout(x, 0.2, self.training)).square()

    def forward(self, x):
        return checkpoint(self.layers, x, use_reentrant=False)


def with_modules(network):
    """Return the layers of a `WithCalls`, with dropout modules in place of its calls."""
    return nn.Sequential(
        *(nn.Dropout(0.2), network.first, nn.ReLU()),
        *(nn.Dropout(0.5), network.second, nn.Dropout(0.3), network.third),
    )


def gradients(model):
    torch.manual_seed(1)
    (model(X).square().sum() + kl_divergence(model, 1.0)).backward()
    return [layer.logit.grad for layer in dropout_layers(model).values()]


@pytest.mark.parametrize(
    "copy",
    [
        deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: torch.compile(model, backend="eager"),
    ],
)
def test_calls_learn_exactly_as_modules_do(copy):
    network = WithCalls()
    with warnings.catch_warnings(action="error", category=UserWarning):
        model = copy(convert(network, where="in-place", example=X))
    twin = convert(with_modules(network), where="in-place")
    assert list(dropout_rates(model).values()) == pytest.approx([0.2, 0.5, 0.3])
    torch.testing.assert_close(gradients(model), gradients(twin))
    samples = []
    for each in (model, twin):
        torch.manual_seed(2)
        samples.append(mc_predict(each, X, 3))
    torch.testing.assert_close(*samples)
    torch.testing.assert_close(model.eval()(X), network.eval()(X))


def test_a_checkpointed_method_is_routed_again_in_the_backward_pass():
    model = convert(Checkpointed(), where="in-place", example=X)
    found = gradients(deepcopy(model))
    vars(model)["forward"] = model.layers
    torch.testing.assert_close(found, gradients(model))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.p, self.settings = 0.5, {"rates": [0.1, 0.4]}

    def forward(self, x):
        x = functional.dropout(x, self.p, self.training)
        functional.dropout2d(x, 0.5, self.training, inplace=True)
        for rate in self.settings["rates"]:
            x = functional.dropout(x, rate, self.training)
        x = functional.dropout(x, 0.9, training=False)
        rate = 0.25 if self.training else 0.0
        return functional.scaled_dot_product_attention(x, x, x, dropout_p=rate)


def test_each_call_has_one_rate_and_the_originals_moments():
    network, x = Mixed(), torch.ones(3000, 1, 2, 1)
    model = convert(network, where="in-place", example=x)
    assert sorted(dropout_rates(model).values()) == pytest.approx([0.1, 0.25, 0.4, 0.5, 0.5])
    model(x).sum().backward()
    assert all(layer.logit.grad for layer in dropout_layers(model).values())
    ours, theirs = mc_predict(model, x, 10), torch.stack([network(x) for _ in range(10)])
    assert ours.mean() == pytest.approx(theirs.mean().item(), rel=0.05)
    assert (ours == 0).float().mean() == pytest.approx(
        (theirs == 0).float().mean().item(), abs=0.015
    )


def test_an_excluded_call_stays_as_it_is():
    model = convert(WithCalls(), where="in-place", example=X, exclude="dropout_call_1")
    assert dropout_rates(model) == pytest.approx({"dropout_call_0": 0.2, "dropout_call_2": 0.3})
    assert not hasattr(model, "dropout_call_1")


def test_rates_that_a_model_keeps_are_neither_doubled_nor_lost_to_layerdrop():
    network, (inputs, _) = networks.bart(0.1, encoder_layerdrop=0.99), networks.tokens()
    with_example = convert(network, where="in-place", example=inputs)
    assert dropout_rates(with_example) == dropout_rates(convert(network, where="in-place"))


def test_the_plain_model_is_the_users_own_and_the_rates_to_write_are_named():
    network = WithCalls().eval()
    model = convert(network, {"dropout_call_0": 0.123}, where="in-place", example=X)
    model.load_state_dict(network.state_dict())
    with pytest.warns(UserWarning, match=r"0\.123 for dropout_call_0 in line 2 of WithCalls\.for"):
        plain = to_plain_dropout(model)
    assert list(map(type, plain.modules())) == list(map(type, network.modules()))
    torch.testing.assert_close(torch.jit.script(plain)(X), network(X))
