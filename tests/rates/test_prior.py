"""The held-out rule's prior: its formula, and where it leaves the rates."""

import pytest
import torch
import transformers as hf
from scipy.optimize import brentq
from torch import nn
from torch.distributions import Bernoulli, kl_divergence

from study import RateOptimizer, convert, dropout_rates
from study.rates.prior import RatePrior

pytestmark = pytest.mark.slow


def test_the_gradient_is_that_of_the_documented_penalty():
    logits = torch.tensor([[-7.0, -2.0, 1.5], [0.3, -4.0, -4.0]], requires_grad=True)
    centres, weights = torch.tensor([0.2, 0.25, 0.2]), torch.tensor([0.3, 0.3 * 40, 0.3])
    divergences = kl_divergence(Bernoulli(centres.expand(2, 3)), Bernoulli(logits=logits))
    variances = (logits - centres.logit()).var(-1, correction=0)
    ((weights * divergences).mean(-1) + 0.07 / 2 * variances).sum().backward()

    gradient = RatePrior(0.3, 0.07).gradient(logits.detach(), torch.tensor([0.0, 0.25, 0.0]))
    torch.testing.assert_close(gradient, logits.grad)


def settled_rates(model, forward, cost=0.0, steps=150, **options):
    """Step the rates alone, on a held-out loss that is `cost` times the outputs' mean square."""

    def nll(samples, targets):
        return cost * samples.square().mean()

    batches = [(torch.ones(64, 8), torch.zeros(64))]
    rates = RateOptimizer(model, batches, steps=steps, every=1, forward=forward, nll=nll, **options)
    for _ in range(steps):
        rates.step()
    return list(dropout_rates(model).values())


def dropouts(*rates):
    return convert(nn.Sequential(*map(nn.Dropout, rates)), where="in-place")


def on_inputs(model, batch):
    return model(batch[0])


def test_where_the_loss_is_flat_all_rates_go_to_the_usual_one_or_without_a_prior_stay():
    starts = 0.002, 0.05, 0.7
    assert settled_rates(dropouts(*starts), on_inputs) == pytest.approx([0.2] * 3, rel=0.05)
    free = settled_rates(dropouts(*starts), on_inputs, prior_weight=0, shrinkage=0)
    assert free == pytest.approx(starts)


@pytest.mark.parametrize("start", [0.0001, 0.6])
def test_a_rate_that_only_harms_settles_where_its_harm_meets_the_priors_pull(start):
    """A mask on ones has a mean square of 1 + odds, so the loss's slope by the logit is 2 odds."""
    torch.manual_seed(0)
    expected = brentq(lambda p: 2 * p / (1 - p) + 0.025 * (p - 0.2), 1e-6, 0.2)
    found = settled_rates(dropouts(start), on_inputs, cost=2.0, steps=500)
    assert found == pytest.approx([expected], rel=0.1)


@pytest.mark.parametrize(("pretrained", "expected"), [(None, 0.3), (False, 0.2)])
def test_a_pretrained_model_returns_to_its_own_rate_from_any_start(tmp_path, pretrained, expected):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 4}
    rates = {"hidden_dropout_prob": 0.3, "attention_probs_dropout_prob": 0.3}
    hf.BertModel(hf.BertConfig(**sizes, **rates, intermediate_size=8)).save_pretrained(tmp_path)
    loaded = hf.BertModel.from_pretrained(tmp_path).train()
    model = convert(loaded, 0.02, where="in-place", pretrained=pretrained)

    found = settled_rates(model, lambda model, batch: model(batch[0][:2].long())[0])
    assert found == pytest.approx([expected] * 4, rel=0.05)
