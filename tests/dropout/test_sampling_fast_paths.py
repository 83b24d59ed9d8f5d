"""The fast paths of `mc_predict`, each against a plain loop."""

import gc
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from study import ConcreteDropout, mc_predict
from study.dropout import memory
from study.dropout.modes import evaluating, forcing

GLOBAL_GENERATOR = np.random.default_rng(0)


def plain_loop(model, x, samples):
    with torch.no_grad(), evaluating(model), forcing(model, "bernoulli"):
        return torch.stack([model(x.clone()) for _ in range(samples)])


@pytest.fixture
def too_large_to_batch(monkeypatch):
    monkeypatch.setattr(memory, "_CPU_BYTES", 0)


@pytest.fixture
def products(monkeypatch):
    """Return a list that collects the weight of each call of a linear layer."""

    def counted(x, weight, bias=None):
        weights.append(weight)
        return linear(x, weight, bias)

    weights, linear = [], functional.linear
    monkeypatch.setattr(functional, "linear", counted)
    return weights


class Encoder(nn.Module):
    """Runs one layer twice, with `effect(self, x)` before it."""

    def __init__(self, effect=lambda module, x: None):
        super().__init__()
        self.layer, self.effect, self.seen = nn.Linear(6, 6), effect, []

    def forward(self, x):
        self.effect(self, x)
        return self.layer(self.layer(x).tanh())


class Model(nn.Module):
    """Changes its encoder's output in place, and calls the encoder again after the dropout."""

    def __init__(self, encoder):
        super().__init__()
        self.encoder, self.head = encoder, ConcreteDropout(nn.Linear(6, 6), 0.3)

    def forward(self, x):
        self.encoder.seen.clear()
        hidden = self.encoder(x).add_(1) + x + sum(self.encoder.seen)
        return self.encoder(self.head(hidden))


def assert_same_samples(model, x, samples=12):
    torch.manual_seed(0)
    expected = plain_loop(model, x, samples)
    torch.manual_seed(0)
    torch.testing.assert_close(mc_predict(model, x, samples), expected, rtol=0, atol=0)
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.mark.usefixtures("too_large_to_batch")
def test_the_part_before_the_first_dropout_does_not_run_for_each_sample(products):
    model, x = Model(Encoder()), torch.randn(4, 6)
    assert_same_samples(model, x)
    counts = []
    for samples in (10, 30):
        products.clear()
        mc_predict(model, x, samples)
        counts.append(len(products))
    assert counts[1] - counts[0] == 20 * 3  # The head, and the encoder's second call.


@pytest.mark.usefixtures("too_large_to_batch")
@pytest.mark.parametrize(
    "effect",
    [
        lambda module, x: x.mul_(2),
        lambda module, x: module.seen.append(x.sum()),
        lambda module, x: x.add_(torch.randn(6)),
    ],
)
def test_a_part_with_other_effects_runs_each_time(effect):
    assert_same_samples(Model(Encoder(effect)), torch.randn(4, 6))


@pytest.mark.parametrize("budget", [0, 2**22])
def test_hooks_inside_the_model_hear_of_each_sample(monkeypatch, budget):
    monkeypatch.setattr(memory, "_CPU_BYTES", budget)
    model = Model(Encoder())
    model.encoder.layer.register_forward_hook(lambda _, __, y: model.encoder.seen.append(y.sum()))
    assert_same_samples(model, torch.randn(4, 6))


@pytest.mark.parametrize("budget", [0, 2**22])
def test_noise_from_another_generator_is_drawn_for_each_sample(monkeypatch, budget):
    class Noisy(nn.Module):
        generator = np.random.default_rng(0)

        def forward(self, x):
            return x + self.generator.random()

    monkeypatch.setattr(memory, "_CPU_BYTES", budget)
    model = nn.Sequential(Noisy(), ConcreteDropout(nn.Linear(1, 1), 1e-9))
    assert len(mc_predict(model, torch.zeros(1, 1), 20).unique()) == 20


@pytest.mark.parametrize("budget", [0, 2**22])
@pytest.mark.parametrize(
    "draw",
    [
        lambda _: random.random(),
        lambda _: np.random.random(),
        lambda _: GLOBAL_GENERATOR.random(),
        lambda module: module.python.random(),
        lambda module: torch.rand((), generator=module.generator).item(),
    ],
)
def test_a_rare_event_from_another_generator_happens_in_its_share(monkeypatch, budget, draw):
    class RarelyFlipping(nn.Module):
        python, generator = random.Random(0), torch.Generator().manual_seed(0)

        def forward(self, x):
            return x * (-1 if draw(self) < 0.05 else 1)

    monkeypatch.setattr(memory, "_CPU_BYTES", budget)
    random.seed(0)
    np.random.seed(0)
    samples = mc_predict(nn.Sequential(RarelyFlipping(), nn.Dropout(1e-9)), torch.ones(1), 300)
    assert 3 <= (samples < 0).sum() <= 35


def test_a_small_models_samples_take_a_few_passes_and_follow_the_same_law(products):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(2, 4, 2),
        nn.ReLU(),
        ConcreteDropout(nn.Conv2d(4, 3, 2), 0.3),
        nn.BatchNorm2d(3, track_running_stats=False),
        nn.Flatten(),
        ConcreteDropout(nn.Linear(12, 2), 0.4),
    )
    x = torch.randn(3, 2, 4, 4)
    found = mc_predict(model, x, 2000).flatten(1)
    assert len(products) <= 4
    expected = plain_loop(model, x, 2000).flatten(1)
    torch.testing.assert_close(found.mean(0), expected.mean(0), atol=0.08, rtol=0)
    torch.testing.assert_close(found.T.cov(), expected.T.cov(), atol=0.08, rtol=0)


def test_samples_in_one_pass_keep_their_own_batch_statistics():
    norm = nn.BatchNorm1d(5, affine=False, track_running_stats=False)
    samples = mc_predict(nn.Sequential(nn.Dropout(0.5), norm), torch.rand(40, 5) + 1, 30)
    torch.testing.assert_close(samples.mean(1), torch.zeros(30, 5), atol=1e-5, rtol=0)
    assert len(samples.unique(dim=0)) == 30


def test_an_operation_that_vmap_loops_over_keeps_its_law_and_leaks_no_tensor():
    class Graph(nn.Module):
        def __init__(self):
            super().__init__()
            self.dropout, self.adjacency = nn.Dropout(0.5), torch.ones(3, 3).to_sparse()

        def forward(self, x):
            return torch.sparse.mm(self.adjacency, self.dropout(x))

    def live_tensors():
        gc.collect()
        return sum(type(each) is torch.Tensor for each in gc.get_objects())

    model, x = Graph(), torch.ones(3, 2)
    samples = mc_predict(model, x, 2000)
    # Each output is the sum of three values that are 0 or 2.
    assert samples.mean().item() == pytest.approx(3, abs=0.1)
    assert samples.var(0).mean().item() == pytest.approx(3, abs=0.2)
    before = live_tensors()
    mc_predict(model, x, 20)
    assert live_tensors() == before


def test_a_model_that_vmap_cannot_run_is_sampled_one_by_one():
    class Branching(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else x - 1

    samples = mc_predict(nn.Sequential(nn.Dropout(0.5), Branching()), torch.ones(1), 200)
    assert samples.unique().tolist() == [-1, 2]
    assert (samples == 2).float().mean() == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Dropout(0.5),
        lambda: nn.Dropout1d(0.5),
        lambda: nn.AlphaDropout(0.5),
        lambda: nn.FeatureAlphaDropout(0.5),
        lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.5),
        lambda: nn.MultiheadAttention(4, 2, 0.5),
    ],
)
def test_each_sample_gets_its_own_masks_from_torchs_layers(make):
    torch.manual_seed(0)
    layer, x = make(), torch.randn(6, 8, 4)
    if isinstance(layer, nn.MultiheadAttention):
        samples = mc_predict(layer, (x, x, x, None, False), 20)[0]
    else:
        samples = mc_predict(layer, x, 20)
    assert len(samples.unique(dim=0)) == 20
