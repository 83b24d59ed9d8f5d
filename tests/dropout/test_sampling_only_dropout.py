"""`mc_predict` samples all of a model's dropout, and nothing else."""

from copy import deepcopy
from dataclasses import dataclass, field

import pytest
import torch
from torch import nn
from torch.nn import functional

from study import ConcreteDropout, convert, mc_predict
from tests.dropout import networks
from tests.dropout.test_conversion import quietly


class Calls(nn.Module):
    """Applies `function(self, x)`."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, x):
        return self.function(self, x)


class Gated(nn.Module):
    def __init__(self, noise=0.0):
        super().__init__()
        self.noise = noise

    def forward(self, x):
        if self.training:
            x = functional.dropout(x, 0.3) + self.noise * torch.randn_like(x)
        return x


class ByHand(nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout = 0.3

    def forward(self, x):
        return x * (torch.rand_like(x) > self.dropout) / 0.7 if self.training else x


def with_other_effects(module, x):
    x = functional.dropout(x, 0.3, module.training)
    x = functional.dropout(x, 0.9, training=False)
    if module.training:
        module.steps += 1
        x = x + torch.randn_like(x)
    return x


def needing_targets(module, x):
    x = functional.dropout(x, 0.3, module.training)
    assert not module.training, "Training needs targets."
    return x


@pytest.mark.parametrize(
    "rest",
    [
        nn.Dropout(0.3),
        nn.Dropout(0.3, inplace=True),
        torch.jit.script(nn.Dropout(0.3)),
        Calls(lambda module, x: functional.dropout(x, 0.3, module.training, inplace=True)),
        Calls(lambda module, x: torch.dropout(x, 0.3 if module.training else 0.0, True)),
        Calls(with_other_effects),
        Calls(needing_targets),
        Gated(),
        ByHand(),
    ],
)
def test_dropout_that_is_not_learned_is_sampled_beside_the_learned(rest):
    layer = nn.Linear(1, 1, bias=False)
    nn.init.ones_(layer.weight)
    model, x = nn.Sequential(rest, ConcreteDropout(layer, 0.2)), torch.ones(1000, 1)
    state = deepcopy(model.state_dict())
    samples = mc_predict(model, x, 20)
    assert samples.unique().tolist() == pytest.approx([0, 1 / (0.7 * 0.8)])
    assert (samples != 0).float().mean() == pytest.approx(0.7 * 0.8, abs=0.015)
    assert (x == 1).all()
    torch.testing.assert_close(model.state_dict(), state)


def test_dropout_that_cannot_be_told_from_other_noise_is_refused():
    with pytest.raises(ValueError, match="dropout of 0 runs only in training mode"):
        mc_predict(nn.Sequential(Gated(noise=1.0)), torch.ones(4), 2)


@pytest.mark.filterwarnings("ignore:All samples are equal")
@pytest.mark.parametrize("where", [None, "all", "in-place"])
@pytest.mark.parametrize("name", ["bart", "wav2vec2"])
def test_at_tiny_rates_each_sample_is_the_plain_output(name, where):
    model = getattr(networks, name)(1e-9).eval()
    inputs = networks.tokens()[0] if name == "bart" else {"input_values": torch.randn(2, 200)}
    expected = model(**inputs).last_hidden_state
    if where:
        model = quietly(model, 1e-9, where=where)
    for sample in mc_predict(model, inputs, 6).last_hidden_state:
        torch.testing.assert_close(sample, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_it_draws_the_masks_of_training_mode_without_layerdrop(attention):
    model, inputs = networks.bart(0.3, attn_implementation=attention), networks.tokens()[0]
    torch.manual_seed(1)
    samples = mc_predict(model, inputs, 1).last_hidden_state
    with pytest.MonkeyPatch.context() as patch:  # LayerDrop's draws, which now skip no layer.
        patch.setattr(torch, "rand", lambda _: torch.ones(()))
        torch.manual_seed(1)
        torch.testing.assert_close(samples[0], model.train()(**inputs).last_hidden_state)


def test_torchs_transformer_is_sampled_as_in_training():
    model, inputs = networks.encoder().eval(), networks.tokens()[0]
    torch.manual_seed(1)
    samples = mc_predict(model, inputs, 1)
    torch.manual_seed(1)
    torch.testing.assert_close(samples[0], model.train()(**inputs))


def test_a_compiled_model_is_sampled():
    model = torch.compile(Calls(with_other_effects), backend="eager")
    assert mc_predict(model, torch.ones(50), 4).unique().tolist() == pytest.approx([0, 1 / 0.7])


def test_each_sample_gets_the_input_as_it_was_given():
    model = nn.Sequential(Calls(lambda _, batch: batch.pop("x").add_(1)), nn.Dropout(0.5))
    batch = {"x": torch.ones(50, requires_grad=True) * 1}
    assert mc_predict(model, batch, 5).unique().tolist() == [0, 4]
    assert (batch["x"] == 1).all()


@dataclass(frozen=True)
class Result:
    values: torch.Tensor
    total: float
    doubled: torch.Tensor = field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "doubled", 2 * self.values.view(20))


def test_every_part_of_an_output_has_all_its_samples():
    memory = torch.zeros(20)

    def outputs(_, x):
        normal = torch.distributions.Normal(x, 1)
        return Result(memory.copy_(x), x.sum().item()), x.numpy(), normal, x.max(0), None

    model = convert(nn.Sequential(nn.Dropout(0.5), Calls(outputs)), where="in-place")
    result, arrays, normals, largest, nothing = mc_predict(model, torch.rand(20), 3)
    assert len(result.values.unique(dim=0)) == 3
    assert result.total == pytest.approx(result.values.sum(1).tolist())
    assert torch.equal(result.doubled, 2 * result.values)
    assert [array.tolist() for array in arrays] == result.values.tolist()
    assert [normal.mean.tolist() for normal in normals] == result.values.tolist()
    assert torch.equal(largest.values, result.values.amax(1))
    assert nothing is None


def test_a_language_model_gives_a_cache_for_each_sample():
    samples = mc_predict(networks.gpt2(), networks.tokens()[0], 3)
    assert (len(samples.logits), len(samples.past_key_values)) == (3, 3)


@pytest.mark.parametrize("ragged", [lambda _, x: x.nonzero(), lambda _, x: x.nonzero().tolist()])
def test_outputs_of_varying_size_are_refused(ragged):
    with pytest.raises(ValueError, match="cannot be stacked"):
        mc_predict(nn.Sequential(nn.Dropout(0.5), Calls(ragged)), torch.ones(100), 5)
