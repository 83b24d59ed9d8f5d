"""Masks that are drawn together, and the batched KL term, against the formulas layer by layer."""

import copy
import math

import pytest
import torch
from scipy import stats
from torch import nn

from benchmarks.dropout_cost import operations
from study import ConcreteDropout, kl_divergence
from study.dropout import batched_masks, kl
from study.dropout.base import MaskRequest
from study.dropout.batched_masks import BatchedMasks, draw_masks, uniform_rows
from study.dropout.kl import centre_prior
from study.dropout.layers import FixedDropout
from study.dropout.modes import forcing
from study.rates.gradients import add_penalty_gradient

KINDS = ["bernoulli", "relaxed", "gaussian", "mirrored"]


def network():
    torch.manual_seed(0)
    layers = nn.Sequential(
        ConcreteDropout(nn.Conv2d(4, 6, 3), 0.3, per="element"),
        nn.BatchNorm2d(6),
        ConcreteDropout(nn.Conv2d(6, 2, 1), 0.05),
        nn.Flatten(),
        ConcreteDropout(nn.Linear(18, 3), 0.7),
    )
    x = torch.randn(2, 4, 5, 5).contiguous(memory_format=torch.channels_last)
    return layers.to(memory_format=torch.channels_last), x


def naive_mask(kind, logit, noise):
    p = logit.double().sigmoid()
    if kind == "bernoulli":
        return (noise < 1 - p) / (1 - p.detach())
    if kind == "relaxed":
        dropped = ((p.log() - (1 - p).log() + noise.log() - (1 - noise).log()) / 0.1).sigmoid()
        return (1 - dropped) / (1 - p)
    return 1 + (p / (1 - p)).sqrt() * (noise if kind == "gaussian" else -noise)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 4e-3)])
@pytest.mark.parametrize("kind", KINDS)
def test_values_and_gradients_are_the_formulas(kind, dtype, error):
    layers = [ConcreteDropout(nn.Linear(1, 1), p) for p in (1e-6, 0.01, 0.5, 0.95)]
    for layer in layers:
        layer.forced_masks = kind
    sizes = [64_000, 2_000, 1_000, 3_000]
    requests = [
        MaskRequest(a, (size,), False, dtype) for a, size in zip(layers, sizes, strict=True)
    ]
    torch.manual_seed(0)
    masks = draw_masks(requests)
    torch.manual_seed(0)
    is_normal = kind in ("gaussian", "mirrored")
    noise = torch.randn(70, 1000) if is_normal else uniform_rows(torch.empty(70, 1), 1000)
    for layer, mask, own in zip(layers, masks, noise.double().flatten().split(sizes), strict=True):
        expected = naive_mask(kind, layer.logit, own)
        assert (mask.dtype, mask.requires_grad) == (dtype, kind != "bernoulli")
        torch.testing.assert_close(mask.double(), expected, rtol=error, atol=1e-5)
        if mask.requires_grad:  # Rounding the mask must cost its gradient no digits.
            slopes = torch.rand(len(mask)).to(dtype)
            found = torch.autograd.grad(mask, layer.logit, slopes, retain_graph=True)
            exact = torch.autograd.grad(expected, layer.logit, slopes.double())
            torch.testing.assert_close(found, exact, rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize("most_elements", [2**26, 100])
@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_networks_rates_pass_gradcheck(kind, most_elements, float64, monkeypatch):
    monkeypatch.setattr(batched_masks, "_MOST_ELEMENTS", most_elements)
    model, x = network()
    run = BatchedMasks(model)

    def output(*_):
        torch.manual_seed(1)
        return run(x)

    with forcing(model, kind):
        assert torch.autograd.gradcheck(output, [model[place].logit for place in (0, 2, 4)])


def test_the_noise_is_uniform_and_its_neighbours_are_independent():
    torch.manual_seed(0)
    noise = uniform_rows(torch.empty(1001, 1), 333).flatten()
    assert stats.kstest(noise, "uniform").pvalue > 0.01
    for lag in (1, 2, 3, 333):
        assert abs(stats.pearsonr(noise[lag:], noise[:-lag]).statistic) < 0.007


@pytest.mark.parametrize("p", [0.0, 2e-6, 2e-5, 0.2])
def test_even_a_tiny_rate_drops_its_share(p):
    """16 bits alone would drop 0 or 458 of these at the first two rates, and not 60 and 600."""
    torch.manual_seed(0)
    layer, size = FixedDropout(nn.Linear(1, 1), p), 30_000_000 if p < 0.1 else 300_000
    requests = [MaskRequest(layer, (n,), False, torch.bfloat16) for n in (size // 10 - 100, 100)]
    dropped = sum(int((mask == 0).sum()) for _ in range(10) for mask in draw_masks(requests))
    assert abs(dropped - p * size) <= 3.5 * math.sqrt(p * size)


def test_masks_have_the_layout_and_the_granularity_of_single_ones():
    model, x = network()
    seen = []
    for place in (0, 2):
        model[place].layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with forcing(model, "bernoulli"):
        BatchedMasks(model)(x.repeat(100, 1, 1, 1).contiguous(memory_format=torch.channels_last))
    elements, channels = (each == 0 for each in seen[-2:])
    assert seen[-2].is_contiguous(memory_format=torch.channels_last)
    assert elements.float().mean().item() == pytest.approx(0.3, abs=0.015)
    assert channels.float().mean().item() == pytest.approx(0.05, abs=0.02)
    assert torch.equal(channels.any((2, 3)), channels.all((2, 3)))


def test_the_first_pass_is_like_any_other_also_under_autocast():
    model, x = network()
    model.register_forward_hook(lambda _, __, y: y * torch.rand(3))  # Noise that is not batched.
    run, gradients = BatchedMasks(model), []
    for _ in range(2):
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16):
            loss = run(x).square().sum()
        gradients.append(torch.autograd.grad(loss, list(model.parameters())))
    torch.testing.assert_close(*gradients, rtol=0, atol=0)
    assert model[1].num_batches_tracked == 2


def test_a_network_that_changes_its_masks_is_refused():
    model, x = network()
    run = BatchedMasks(model)
    run(x)
    model[2].per = "element"
    with pytest.raises(RuntimeError, match="other masks"):
        run(x)
    assert model(x).shape == (2, 3)


@pytest.mark.parametrize("largest_batched", [2**18, 60, 0])
@pytest.mark.parametrize("centred", [False, True])
def test_the_kl_term_and_its_gradient_are_the_formulas(centred, largest_batched, monkeypatch):
    monkeypatch.setattr(kl, "_LARGEST_BATCHED", largest_batched)
    model, x = network()
    model[2].set_rate(1e-6)
    start = copy.deepcopy(model).double()
    if centred:
        centre_prior(model, fresh=[model[4].weight])
    for place in (0, 2, 4):
        model[place].weight.data += torch.randn(model[place].weight.shape)
    twin, expected = copy.deepcopy(model).double(), 0
    for place in (0, 2, 4):
        weight, p = twin[place].weight, twin[place].logit.sigmoid()
        centre = start[place].weight.detach() if centred and place < 4 else 0
        distance = ((weight - centre) ** 2 + p / (1 - p) * weight**2).sum()
        entropy = -p * p.log() - (1 - p) * (1 - p).log()
        expected += 3**2 / 2 * distance - weight.shape[1] * entropy
    expected.backward()

    model(x).sum().backward()
    before = {name: each.grad.clone() for name, each in model.named_parameters()}
    found = kl_divergence(model, 3)
    add_penalty_gradient(found, model)
    assert found.item() == pytest.approx(expected.item(), rel=1e-6)
    for name, exact in twin.named_parameters():
        total = before[name] + (0 if exact.grad is None else exact.grad.float())
        torch.testing.assert_close(model.get_parameter(name).grad, total, rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_masks_and_the_kl_term_add_at_most_half_to_a_steps_operations():
    """The network is FC-DenseNet103. The step with the held-out passes is left out."""
    plain = operations("off")[1:].mean()
    assert 800 < plain < 1100
    for rule in ("fixed", "elbo", "heldout"):
        assert 1.15 < operations(rule)[1:].mean() / plain <= 1.5
