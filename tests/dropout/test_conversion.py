"""Conversion that wraps layers: which get a rate, and that the network stays the same."""

import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional

from study import convert, dropout_rates, kl_divergence, mc_predict, to_plain_dropout
from study.dropout.layers import dropout_layers


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 6, 3, padding=1)
        self.block = nn.Sequential(
            nn.BatchNorm2d(6), nn.ReLU(), nn.Dropout2d(0.3), nn.Conv2d(6, 6, 3, padding=1)
        )
        self.head, self.drop = nn.Linear(6, 2), nn.Dropout(0.5)

    def forward(self, x):
        x = self.stem(x)
        return self.head(
            self.drop((x + self.block(x)).mean((2, 3))).view(-1, self.head.in_features)
        )


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.down = nn.Conv2d(3, 6, 3, padding=1), nn.Conv2d(6, 8, 3, 2, 1)
        self.up, self.last = nn.ConvTranspose2d(8, 6, 3, 2, 1), nn.Conv2d(12, 2, 1)

    def forward(self, x):
        skip = self.first(x).relu()
        x = self.up(self.down(skip).relu(), output_size=skip.shape)
        return self.last(torch.cat([x, skip], 1)).mean((2, 3))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(24, 8), nn.Linear(8, 2)
        layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)

    def forward(self, x):
        return self.head(self.encoder(self.embed(x.transpose(1, 2).flatten(2))).mean(1))


class Sharing(nn.Module):
    def __init__(self):
        super().__init__()
        self.twice, self.tied, self.read = (nn.Linear(4, 4) for _ in range(3))
        self.alias, self.tied.weight = self.twice, self.twice.weight

    def forward(self, x):
        return functional.linear(self.tied(self.alias(self.twice(x))), self.read.weight)


def quietly(*arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return convert(*arguments, **options)


def images():
    y = torch.arange(32) % 2
    return torch.randn(32, 3, 8, 8) + y[:, None, None, None], y


@pytest.mark.parametrize("with_example", [False, True])
@pytest.mark.parametrize(("network", "rates"), [(Residual, 3), (UNet, 4), (Transformer, 6)])
def test_a_converted_network_is_the_same_and_learns_every_rate(network, rates, with_example):
    (x, y), original = images(), network().eval()
    model = quietly(original, example=x if with_example else None)
    with torch.no_grad():
        torch.testing.assert_close(model(x), original(x))
    assert not dropout_layers(original)
    assert not [m for m in model.modules() if type(m).__name__.startswith("Dropout")]

    optimiser, losses = torch.optim.Adam(model.train().parameters(), 0.02), []
    for step in range(30):
        losses.append(functional.cross_entropy(model(x), y))
        optimiser.zero_grad()
        losses[-1].backward()  # Before the KL term, which gives every rate a gradient.
        if step == 0:
            assert sum(bool(layer.logit.grad) for layer in dropout_layers(model).values()) == rates
        (kl_divergence(model, 0.1) / len(x)).backward()
        optimiser.step()
    assert len(dropout_rates(model)) == rates
    assert losses[-1] < losses[0] / 2

    plain = to_plain_dropout(model.eval())
    with torch.no_grad():
        torch.testing.assert_close(plain(x), model(x))
    found = [m.p for m in plain.modules() if isinstance(m, nn.Dropout | nn.Dropout2d) and m.p]
    assert (found, dropout_layers(plain)) == (list(dropout_rates(model).values()), {})


def test_a_transformer_samples_in_its_layers_and_loses_its_own_dropout():
    x, _ = images()
    with pytest.warns(
        UserWarning, match=r"skipped encoder.layers.0.self_attn.out_proj \(attention"
    ):
        model = convert(Transformer(), include="encoder")
    assert mc_predict(model, x, 2).std(0).min() > 0
    model = quietly(Transformer(), p=1e-12)
    torch.testing.assert_close(model.train()(x), model.eval()(x))


@pytest.mark.parametrize(
    ("options", "converted", "left"),
    [
        ({"where": "dropout"}, ["block.3", "head"], []),
        ({"include": "block"}, ["block.3"], [0.5]),
        ({"exclude": ["bl*.3"]}, ["stem", "head"], [0.3]),
    ],
)
def test_the_choice_of_layers_and_the_dropout_that_stays(options, converted, left):
    model = convert(Residual(), **options)
    assert list(dropout_rates(model)) == converted
    assert [m.p for m in model.modules() if isinstance(m, nn.Dropout | nn.Dropout2d)] == left


def test_an_image_loses_no_whole_channel():
    model = convert(UNet())
    assert (model.first.per, model.down.per) == ("element", "channel")


def test_no_rate_silently_does_nothing():
    x, original = torch.randn(5, 4), Sharing().eval()
    with pytest.warns(UserWarning, match=r"tied \(it shares the weight of twice.*read \(the model"):
        assert list(dropout_rates(convert(original, example=x))) == ["twice"]
    model = quietly(original)
    assert model.alias is model.twice
    assert model.tied.weight is model.twice.layer.weight
    torch.testing.assert_close(model(x), original(x))
    with pytest.warns(UserWarning, match="has not called read"):
        assert list(dropout_rates(model)) == ["twice"]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (UNet(), {"include": "frist"}, "'frist' matches no layer. They begin: first, down"),
        (UNet(), {"where": "dropout"}, "after a dropout module"),
        (nn.ReLU(), {}, "no Linear or convolution"),
    ],
)
def test_nothing_to_convert_is_an_error(model, options, message):
    with pytest.raises(ValueError, match=message):
        convert(model, **options)
