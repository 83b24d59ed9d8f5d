"""`ConcreteDropout` and its KL term, against the paper's formulas."""

import copy
import math

import pytest
import torch
from scipy import integrate, special
from torch import nn

from study import ConcreteDropout, dropout_rates, kl_divergence
from study.dropout import FixedDropout
from study.dropout.maths import layer_kl, relaxed_keep


def filled(layer, kind=ConcreteDropout, bias=1.0):
    nn.init.constant_(layer.weight, 0.5)
    nn.init.constant_(layer.bias, bias)
    return kind(layer, p=0.2)


def identity(layer):
    (nn.init.eye_ if isinstance(layer, nn.Linear) else nn.init.dirac_)(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


@pytest.mark.parametrize("kind", [ConcreteDropout, FixedDropout])
@pytest.mark.parametrize(
    ("layer", "shapes", "expected"),
    [
        (nn.Linear(4, 3), [(4,), (5, 4), (5, 7, 4)], 1.748390),
        (nn.Conv2d(2, 3, 3), [(1, 2, 8, 8), (3, 2, 16, 16)], 15.874195),
    ],
)
def test_kl_does_not_depend_on_the_input(kind, layer, shapes, expected):
    model = filled(layer, kind)
    assert kl_divergence(model, math.sqrt(2)).item() == pytest.approx(expected, rel=1e-6)
    for shape in shapes:
        model(torch.ones(shape))
        assert kl_divergence(model, math.sqrt(2)).item() == pytest.approx(expected, rel=1e-6)


def test_kl_ignores_the_bias_and_counts_a_reused_layer_once():
    layer = filled(nn.Linear(4, 3), bias=50.0)
    model = nn.Sequential(layer, nn.Linear(3, 4), layer)
    assert kl_divergence(model, math.sqrt(2)).item() == pytest.approx(1.748390, rel=1e-6)
    assert dropout_rates(model) == {"0": pytest.approx(0.2)}


@pytest.mark.parametrize("start", [0.05, 0.9])
def test_entropy_alone_leads_to_one_half(start):
    layer = ConcreteDropout(nn.Linear(4, 3), p=start)
    optimiser = torch.optim.SGD([layer.logit], lr=0.5)
    for _ in range(100):
        optimiser.zero_grad()
        kl_divergence(layer, 0.0).backward()
        optimiser.step()
    assert layer.p == pytest.approx(0.5, abs=1e-4)


def test_a_larger_mean_weight_raises_the_best_rate_past_one_half():
    p = torch.linspace(0.001, 0.999, 999, dtype=torch.float64)
    for norm in (1.0, 8.0):
        best = p[layer_kl(norm * (1 - p) ** 2, p.logit(), 4, 1.0).argmin()].item()
        assert best == pytest.approx(special.expit(norm / 8), abs=1e-3)  # where the slope is 0


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("logit", [17.0, 100.0, -104.0, -2.0])
def test_extreme_logits_stay_finite(logit, autocast):
    layer = ConcreteDropout(nn.Linear(40, 3))
    layer.logit.data.fill_(logit)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        output, kl = layer(torch.randn(500, 40)), kl_divergence(layer, 1.0)
    (output.float().square().mean() + kl).backward()
    for value in (output, kl, *(parameter.grad for parameter in layer.parameters())):
        assert value.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_input_and_dtype_are_kept(dtype):
    x = torch.randn(5, 4, dtype=dtype)
    before = x.clone()
    assert ConcreteDropout(nn.Linear(4, 3, dtype=dtype))(x).dtype == dtype
    assert torch.equal(x, before)


def test_the_layers_device_is_kept():
    layer = ConcreteDropout(nn.Linear(4, 3, device="meta"))
    assert layer.logit.is_meta
    assert layer(torch.empty(2, 4, device="meta")).is_meta


def test_copies_and_loaded_states_have_the_right_rate():
    layer = ConcreteDropout(nn.Linear(4, 3), p=0.7)
    assert copy.deepcopy(layer).p == pytest.approx(0.7)
    layer(torch.ones(2, 4)).sum().backward()
    assert copy.deepcopy(layer).p == pytest.approx(0.7)
    other = ConcreteDropout(nn.Linear(4, 3), p=0.1)
    other.load_state_dict(layer.state_dict())
    assert other.p == pytest.approx(0.7)


@pytest.mark.parametrize("p", [0, 1, -0.1, 1.5, math.nan])
def test_a_start_outside_the_open_interval_is_refused(p):
    with pytest.raises(ValueError, match="between 0 and 1"):
        ConcreteDropout(nn.Linear(2, 2), p=p)


def test_other_misuse_is_named():
    with pytest.raises(TypeError, match="not LSTM"):
        ConcreteDropout(nn.LSTM(2, 2))
    with pytest.raises(ValueError, match="temperature"):
        ConcreteDropout(nn.Linear(2, 2), temperature=0)
    with pytest.raises(ValueError, match="no ConcreteDropout layer"):
        kl_divergence(nn.Linear(2, 2), 1.0)


@pytest.mark.parametrize(("temperature", "expected"), [(0.1, 0.1012), (2 / 3, 0.1453)])
def test_mean_of_the_relaxed_mask(temperature, expected):
    def z(u):
        logits = torch.tensor([0.1, u], dtype=torch.float64).logit()
        return 1 - relaxed_keep(*logits, temperature).item()

    assert integrate.quad(z, 0, 1, points=[0.9])[0] == pytest.approx(expected, abs=5e-5)
    layer = ConcreteDropout(identity(nn.Linear(10, 10)), 0.1, temperature)
    drawn = 1 - 0.9 * layer(torch.ones(100_000, 10))
    assert drawn.mean().item() == pytest.approx(expected, abs=1e-3)


def test_the_logits_gradient_passes_gradcheck(float64):
    layer, x = ConcreteDropout(nn.Linear(6, 3), p=0.3), torch.randn(20, 6)

    def output(logit):
        torch.manual_seed(1)
        return torch.func.functional_call(layer, {"logit": logit}, x)

    assert torch.autograd.gradcheck(output, torch.tensor(-0.8, requires_grad=True))


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("per", ["channel", "element"])
@pytest.mark.parametrize(("kind", "axes"), [(nn.Conv1d, 1), (nn.Conv2d, 2), (nn.Conv3d, 3)])
def test_convolutions_lose_channels_or_elements(kind, axes, per, batch):
    layer = FixedDropout(identity(kind(200, 200, 1)), p=0.25, per=per)
    output = layer(torch.ones(*batch, 200, *[4] * axes)).flatten(-axes)
    assert output.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (output == 0).float().mean().item() == pytest.approx(0.25, abs=0.09)
    assert bool((output == output[..., :1]).all()) == (per == "channel")


def test_evaluation_mode_and_a_zero_rate_change_nothing():
    linear, x = nn.Linear(4, 3), torch.randn(50, 4)
    assert torch.equal(ConcreteDropout(linear, 0.5).eval()(x), linear(x))
    assert torch.equal(FixedDropout(linear, 0.0)(x), linear(x))
    expected = linear.weight.square().sum().item() / 2
    assert kl_divergence(FixedDropout(linear, 0.0), 1.0).item() == pytest.approx(expected)


def test_the_element_count_gives_the_authors_regulariser():
    """In yaringal/ConcreteDropout at 604896a, K is the product of one input's shape."""
    layer, (rows, p, scale) = nn.Conv2d(2, 3, 3), (50, 0.2, 1.5)
    model = ConcreteDropout(layer, p, per="element")
    with pytest.raises(ValueError, match="needs a forward pass"):
        kl_divergence(model, scale, "elements")
    for side in (8, 16):
        model(torch.ones(5, 2, side, side))
        of_weights = scale**2 / rows * layer.weight.square().sum().item() / (1 - p)
        of_masks = 2 / rows * 2 * side**2 * (p * math.log(p) + (1 - p) * math.log(1 - p))
        # Their loss is twice the Gaussian NLL.
        found = 2 * kl_divergence(model, scale, "elements").item() / rows
        assert found == pytest.approx(of_weights + of_masks)


def test_an_element_mask_has_the_memory_format_of_its_input():
    model = ConcreteDropout(nn.Conv2d(4, 4, 1), 0.3, per="element")
    x = torch.ones(3, 4, 20, 30).contiguous(memory_format=torch.channels_last)
    mask = model.draw_mask(x)
    assert (mask.shape, mask.stride()) == (x.shape, x.stride())
