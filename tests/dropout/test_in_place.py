"""A network's own dropout, learned where it stands."""

import pickle
import re
from copy import deepcopy

import pytest
import torch
import transformers as hf
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence

from study import convert, dropout_rates, kl_divergence, mc_predict, to_plain_dropout
from study.dropout.calling import logits_of
from study.dropout.layers import dropout_layers
from study.dropout.modes import forcing
from tests.dropout import networks
from tests.dropout.test_conversion import quietly

CASES = [(name, where) for name in networks.NETWORKS for where in ("all", "in-place")]
CASES.remove(("resnet", "in-place"))  # It has no dropout of its own.


def in_place(model, *arguments, **options):
    return convert(model, *arguments, where="in-place", **options)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "where"), CASES)
def test_it_converts_trains_samples_saves_and_reloads(name, where, tmp_path):
    build, batch = networks.NETWORKS[name]
    original, (inputs, labels) = build().eval(), batch()
    model = quietly(original, where=where)
    torch.testing.assert_close(logits_of(model(**inputs)), logits_of(original(**inputs)))
    added = model.state_dict().keys() - original.state_dict().keys()
    assert original.state_dict().keys() <= model.state_dict().keys()
    assert [key.endswith(".logit") for key in added] == [True] * len(dropout_rates(model))

    start, optimiser, losses = dropout_rates(model), torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(25):
        losses.append(functional.cross_entropy(logits_of(model.train()(**inputs)), labels))
        optimiser.zero_grad()
        losses[-1].backward()  # Without the KL term, so only the loss can move a rate.
        optimiser.step()
    assert losses[-1] < losses[0] / 2
    assert [name for name, rate in dropout_rates(model).items() if rate == start[name]] == []
    samples = logits_of(mc_predict(model, inputs, 3))
    assert samples.shape == (3, 8, 2)
    assert samples.std(0).min() > 0

    expected, again = logits_of(model.eval()(**inputs)), quietly(build().eval(), where=where)
    again.load_state_dict(model.state_dict())
    assert dropout_rates(again) == dropout_rates(model)
    plain = to_plain_dropout(model)
    (fresh := build().eval()).load_state_dict(plain.state_dict())
    reloaded = [again, plain, fresh, pickle.loads(pickle.dumps(model))]
    if hasattr(model, "save_pretrained"):
        # Each gets its own folder, since loaded weights still map their file.
        for each, folder in ((model, tmp_path / "learned"), (plain, tmp_path / "plain")):
            each.save_pretrained(folder)
            reloaded.append(type(original).from_pretrained(folder))
    for each in reloaded:
        torch.testing.assert_close(logits_of(each(**inputs)), expected)
    if where == "in-place":
        assert list(map(type, plain.modules())) == list(map(type, original.modules()))
        assert dropout_rates(in_place(plain)) == pytest.approx(dropout_rates(model))


def test_each_rate_starts_at_its_own():
    assert dropout_rates(in_place(networks.lstm())) == pytest.approx(
        {"drop": 0.3, "body.dropout": 0.5}
    )
    assert list(dropout_rates(in_place(networks.lstm(), 0.2)).values()) == pytest.approx([0.2] * 2)
    rates = dropout_rates(in_place(networks.vit()))
    attention = [rate for name, rate in rates.items() if re.search("attention(?!.*output)", name)]
    assert attention == pytest.approx([0.2] * 2)
    assert dropout_rates(in_place(nn.Sequential(nn.Dropout(0)))) == pytest.approx({"0": 0.001})


def test_dropout_that_no_wrapper_replaces_is_learned_in_place():
    rates = dropout_rates(convert(networks.lstm()))
    assert rates == pytest.approx({"drop": 0.3, "body.dropout": 0.5, "head": 0.1})
    blocks = [name for name in dropout_rates(convert(networks.gpt2())) if ".h.0." in name]
    assert [name.rpartition(".")[2] for name in blocks] == [
        "attn_dropout",
        "resid_dropout",
        "dropout",
    ]


def test_checkpoints_of_the_first_release_load():
    """In those, a wrapped layer's keys have `layer` in them, and the LSTM has no rate."""
    original = networks.lstm()
    state = {k.replace("head.", "head.layer."): v for k, v in original.state_dict().items()}
    model = convert(networks.lstm())
    model.load_state_dict(state | {"head.logit": torch.tensor(0.0)})
    assert torch.equal(model.head.weight, original.head.weight)
    assert model.head.p == 0.5
    plain = to_plain_dropout(convert(networks.lstm()))
    plain.load_state_dict({k.replace("layer", "1"): v for k, v in state.items()})
    assert torch.equal(plain.head.weight, original.head.weight)


class DropPath(nn.Module):
    def __init__(self):
        super().__init__()
        self.drop_prob = 0.3

    def forward(self, x):
        return x * functional.dropout(torch.ones_like(x[:, :1, :1]), self.drop_prob, self.training)


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.p = 0.3

    def forward(self, x):
        return functional.dropout2d(x, self.p, self.training)


@pytest.mark.parametrize(
    ("dropout", "shape"),
    [
        (nn.Dropout(0.3), (4, 3)),
        (nn.Dropout1d(0.3), (2, 3, 2)),
        (nn.Dropout1d(0.3), (3, 2)),
        (nn.Dropout2d(0.3), (2, 2, 2, 2)),
        (nn.Dropout3d(0.3), (2, 2, 1, 2, 2)),
        (nn.AlphaDropout(0.3), (4, 3)),
        (nn.FeatureAlphaDropout(0.3), (2, 2, 3)),
        (DropPath(), (3, 2, 2)),
        (Functional(), (2, 2, 2, 2)),
    ],
)
def test_every_form_has_the_originals_mean_and_covariance(dropout, shape):
    x = torch.rand(shape) + 1
    ours = mc_predict(in_place(nn.Sequential(dropout)), x, 3000).flatten(1)
    theirs = torch.stack([dropout(x) for _ in range(3000)]).flatten(1)
    torch.testing.assert_close(ours.mean(0), theirs.mean(0), atol=0.15, rtol=0)
    torch.testing.assert_close(ours.T.cov(), theirs.T.cov(), atol=0.25, rtol=0)


class Attending(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.dropout, self.options = 0.4, options

    def forward(self, query, key, value):
        rate = self.dropout if self.training else 0.0
        return functional.scaled_dot_product_attention(
            query, key, value, dropout_p=rate, **self.options
        )


@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": True},
        {"attn_mask": torch.tensor([[1, 0, 1], [0, 0, 0], [0, 1, 0]]).bool()},
        {"attn_mask": torch.arange(9.0).view(3, 3) / 5, "scale": 0.1},
        {"enable_gqa": True},
    ],
)
def test_attention_drops_its_weights_as_torch_does(options):
    heads = 2 if "enable_gqa" in options else 4
    inputs = (
        torch.randn(1, 4, 3, 3),
        torch.randn(1, heads, 3, 3),
        torch.eye(3).expand(1, heads, 3, 3),
    )
    weights = Attending(**options).eval()(*inputs)
    samples = mc_predict(in_place(Attending(**options)), inputs, 200)
    torch.testing.assert_close(samples, weights * (samples != 0) / 0.6)
    assert (samples == 0)[:, weights > 0].float().mean() == pytest.approx(0.4, abs=0.04)


@pytest.mark.parametrize("learned", [False, True])
def test_on_a_gpu_only_a_fixed_rate_gets_torchs_own_attention(monkeypatch, learned):
    original, inputs = Attending(is_causal=True, scale=0.3), torch.randn(3, 1, 4, 6, 5)
    model = in_place(deepcopy(original)).train()
    (layer,) = dropout_layers(model).values()
    layer.training_masks = "bernoulli"
    layer.logit.requires_grad_(learned)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    outputs = []
    for network in (original, model):
        torch.manual_seed(0)
        outputs.append(network(*inputs))
    assert torch.allclose(*outputs, atol=1e-6) != learned
    assert layer.elements == 4 * 6 * 6


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "rnn",
    [
        nn.LSTM(4, 5, 3, dropout=0.5, bidirectional=True, batch_first=True, proj_size=2),
        nn.GRU(4, 5, 2, dropout=0.5, bias=False),
        nn.RNN(4, 5, 2, dropout=0.5, nonlinearity="relu"),
    ],
)
def test_recurrent_layers_run_one_by_one_as_they_do_together(rnn, packed):
    x = torch.randn(3, 3, 4)
    x = pack_padded_sequence(x, [2, 3, 1], rnn.batch_first, False) if packed else x
    torch.testing.assert_close(in_place(rnn, 1e-30).train()(x), deepcopy(rnn).eval()(x))
    states = mc_predict(in_place(rnn), x, 8)[1]
    states = states[0] if isinstance(states, tuple) else states
    assert states[:, 0].std(0).max() < 1e-6 < states[:, -1].std(0).max()


def test_transformers_that_keep_their_rates_as_numbers():
    sizes = {"vocab_size": 20, "d_model": 8, "encoder_layers": 1, "decoder_layers": 1}
    sizes |= {f"{part}_attention_heads": 2 for part in ("encoder", "decoder")}
    sizes |= {f"{part}_ffn_dim": 8 for part in ("encoder", "decoder")}
    model = in_place(hf.BartModel(hf.BartConfig(**sizes, attention_dropout=0.2)), tie=True)
    model.train()(**networks.tokens()[0]).last_hidden_state.square().sum().backward()
    assert len(dropout_rates(model)) == 9
    assert all(layer.logit.grad is not None for layer in dropout_layers(model).values())


def test_tied_rates_are_one_parameter(tmp_path):
    inputs, _ = networks.padded()
    rates = dropout_rates(in_place(networks.bert(), tie=True))
    assert [name.removeprefix("bert.") for name in rates] == [
        "embeddings.dropout",
        "encoder.layer.N.attention.self.dropout",
        "encoder.layer.N.attention.output.dropout",
        "encoder.layer.N.output.dropout",
        "dropout",
    ]
    original, patterns = networks.bert(attention_probs_dropout_prob=0.4), ["*.attention", "*"]
    tied, free = in_place(original, tie=patterns), in_place(original)
    assert dropout_rates(tied) == pytest.approx({"*.attention": 0.25, "*": 0.1})
    for name, layer in dropout_layers(free).items():
        layer.logit.data.copy_(dropout_layers(tied)[name].logit)
    for model in (tied, free):
        torch.manual_seed(0)
        (model.train()(**inputs).logits.sum() + kl_divergence(model, 1.0)).backward()
    parts = [each.logit.grad for name, each in dropout_layers(free).items() if "attention" in name]
    assert dropout_layers(tied)["bert.encoder.layer.1.attention.self.dropout"].logit.grad == (
        pytest.approx(sum(parts).item(), 1e-4)
    )
    tied.save_pretrained(tmp_path)  # It refuses tensors that are shared.


def test_the_kl_pairs_each_rate_with_the_weights_beside_it():
    model = in_place(networks.bert())
    pairs = {name: layer.pairs for name, layer in dropout_layers(model).items()}
    block = "bert.encoder.layer.1"
    assert pairs[f"{block}.attention.self.dropout"] == f"{block}.attention.self.value.weight"
    assert pairs[f"{block}.output.dropout"] == f"{block}.output.dense.weight"
    assert pairs["dropout"] == "classifier.weight"

    layer = nn.Linear(4, 3)
    nn.init.constant_(layer.weight, 0.5)
    before = in_place(nn.Sequential(nn.Dropout(0.2), layer))
    assert kl_divergence(before, 2**0.5).item() == pytest.approx(1.748390, abs=1e-5)
    both = in_place(nn.Sequential(nn.Dropout(0.2), layer, nn.Dropout(0.2)))
    assert kl_divergence(both, 2**0.5).item() == pytest.approx(3 / 0.64 - 7 * 0.500402, abs=1e-5)


def test_the_prior_of_a_pretrained_model_is_centred_on_its_weights(tmp_path):
    model = convert(nn.Sequential(nn.Linear(3, 2, bias=False)), 0.3, pretrained=True)
    centre = model[0].weight.detach().clone()
    model[0].weight.data += 0.5
    masked = mc_predict(model, torch.eye(3), 20_000).mT
    entropy = 3 * torch.distributions.Bernoulli(0.3).entropy()
    expected = (masked - centre).square().sum((1, 2)).mean() / 2 - entropy
    assert kl_divergence(model, 1.0).item() == pytest.approx(expected.item(), abs=0.02)

    networks.bert().save_pretrained(tmp_path)
    loaded = hf.BertForSequenceClassification.from_pretrained(tmp_path)
    for pretrained, pulled in ((None, False), (False, True)):
        kl_divergence(model := in_place(loaded, 1e-6, pretrained=pretrained), 1.0).backward()
        assert (model.classifier.weight.grad.abs().max() > 1e-4) == pulled


class Literal(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.unused = nn.Dropout(0.1), nn.Dropout(0.2)

    def forward(self, x):
        return functional.dropout(self.first(x), 0.5, self.training)


def test_what_cannot_be_learned_stays_and_is_listed():
    x = torch.ones(1, 4000)
    with pytest.warns(UserWarning, match=r"skipped unused \(the model never calls it"):
        assert in_place(Literal(), example=x).unused.p == 0.2
    with pytest.warns(UserWarning, match=r"the model \(its code calls dropout"):
        model = in_place(Literal())
    with forcing(model, "off"):
        assert (model.train()(x) == 0).float().mean() == pytest.approx(0.5, abs=0.03)
    with pytest.raises(ValueError, match="no dropout to learn in place"):
        in_place(networks.resnet())


@pytest.mark.parametrize("name", ["bert", "lstm"])
def test_an_unconverted_network_samples_its_own_dropout(name):
    build, batch = networks.NETWORKS[name]
    model = build().eval() if name == "lstm" else build(hidden_dropout_prob=0).eval()
    samples = mc_predict(model, batch()[0], 3)
    assert type(samples) is type(model(**batch()[0]))
    assert logits_of(samples).std(0).min() > 0
    assert not any(module.training for module in model.modules())


def test_equal_samples_are_never_given_in_silence():
    with pytest.warns(UserWarning, match="All samples are equal"):
        mc_predict(nn.Linear(2, 2), torch.ones(1, 2), 2)


def test_a_checkpoint_without_rates_loads_only_when_asked_to():
    model, plain = convert(networks.bert(), where="in-place", p=0.3), networks.bert()
    with pytest.raises(RuntimeError, match="Missing key"):
        model.load_state_dict(plain.state_dict())
    model.load_state_dict(plain.state_dict(), strict=False)
    assert torch.equal(model.classifier.weight, plain.classifier.weight)
    assert list(dropout_rates(model).values()) == pytest.approx([0.3] * 8)


def test_the_centred_prior_has_the_gradient_of_its_formula(float64):
    model = convert(
        nn.Sequential(nn.Dropout(0.2), nn.Linear(4, 3)), where="in-place", pretrained=True
    )
    weight, logit, centre = model[1].weight, model[0].logit, model[1].weight.detach().clone()
    weight.data += torch.randn(3, 4)
    p = logit.sigmoid()
    distance = (weight - centre).square().sum() + weight.square().sum() * p / (1 - p)
    expected = 4.5 * distance - 4 * torch.distributions.Bernoulli(p).entropy()
    found = kl_divergence(model, 3)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(kl, [weight, logit]) for kl in (found, expected))
    )


def test_the_embeddings_rate_is_paired_with_the_words():
    model = convert(networks.bert(max_position_embeddings=8), where="in-place")
    assert model.bert.embeddings.dropout.pairs == "bert.embeddings.word_embeddings.weight"


def test_beside_wrappers_stochastic_depth_is_learned_and_what_cannot_be_is_named():
    class Hard(nn.Module):
        def forward(self, x):
            return functional.dropout(x, 0.5, self.training)

    with pytest.warns(UserWarning, match=r"skipped 2 \(its code calls dropout"):
        model = convert(nn.Sequential(nn.Linear(2, 2), DropPath(), Hard(), nn.Linear(2, 2)))
    assert dropout_rates(model) == pytest.approx({"0": 0.1, "1": DropPath().drop_prob, "3": 0.1})
