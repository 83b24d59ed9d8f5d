"""The held-out rule's gradient against formulas, and where its rates go."""

import math
from itertools import islice

import numpy as np
import pytest
import torch
from torch import nn

from datamodules.builtin import generated
from datamodules.core.seeding import Member
from datamodules.tables.table import Table
from study import ConcreteDropout, RateOptimizer
from study.config.budget import with_budget
from study.config.loading import load_study
from study.engines.rate_settings import heldout_step
from study.rates.gradients import heldout_gradients
from tests.helpers import fit, setup_of, table, tiny


@pytest.mark.parametrize("p", [1e-6, 1e-3, 0.2, 0.85])
def test_the_gradient_is_that_of_true_masks_at_every_rate(p):
    """For a linear layer, true masks add p / (1 - p) sum (w x)^2 to the squared error."""
    layer, x, y = ConcreteDropout(nn.Linear(4, 1), p), torch.randn(500, 4), 3 * torch.randn(500, 1)
    (gradient,) = heldout_gradients(
        layer,
        [layer.logit],
        draw=lambda: torch.stack([layer(x) for _ in range(4)]),
        loss=lambda samples: (samples - y).square().mean(),
    )
    expected = p / (1 - p) * (layer.layer.weight * x).square().sum(1).mean().item()
    assert gradient.item() == pytest.approx(expected, rel=0.15)


def test_the_jackknife_removes_the_bias_of_few_samples():
    """The mean of S log-normal likelihoods has a logarithm that is too low by about c / S."""

    def nll(samples):
        return -samples.mean(0).log().mean()

    likelihoods, truth = (0.7 * torch.randn(8, 100_000)).exp(), -(0.7**2) / 2
    corrected = heldout_step(tiny()).loss(nll, likelihoods)
    assert nll(likelihoods) - truth == pytest.approx((math.exp(0.7**2) - 1) / 16, rel=0.15)
    assert corrected == pytest.approx(truth, abs=0.006)


@pytest.mark.parametrize(("asked", "drawn"), [(2, 2), (3, 4), (8, 8), (10, 12)])
def test_each_half_holds_whole_pairs(asked, drawn):
    layer, x, seen = ConcreteDropout(nn.Linear(4, 1), 0.3), torch.randn(3, 4), []

    def nll(samples, y):
        seen.append(samples.detach())
        return samples.square().mean()

    RateOptimizer(layer, [(x, x[:, 0])], samples=asked, nll=nll).step()
    samples = seen[0]
    assert len(samples) == drawn == len(samples.unique(dim=0))
    for part in (samples[0::2], samples[1::2]) if drawn > 2 else [samples]:
        torch.testing.assert_close(part.mean(0), layer.layer(x))


def last_rates(dataset, starts, *options):
    settings = with_budget(load_study({"train.device": "cpu"}, options), dataset.info)
    fits = fit(dataset, settings, "heldout", [0] * len(starts), starts)
    return np.array([each.checks[-1].rates for each in fits])


def test_rates_forget_their_start_and_rise_far_above_the_priors_centre_where_that_pays():
    """Many noisy copies of one signal, and few rows: most of the inputs can go."""
    generator = np.random.default_rng(0)
    signal = generator.normal(size=400)
    copies = signal[:, None] + generator.normal(size=(400, 300))
    dataset = Table(copies, (signal + generator.normal(size=400) > 0).astype(int), ("no", "yes"))
    options = "model.hidden=[]", "train.steps=1000", "train.rows=100"
    rates = last_rates(dataset, [1e-6, 0.01, 0.5], *options)
    assert rates.min() > 0.6
    assert np.ptp(rates) < 0.1
    free = last_rates(dataset, [1e-6, 0.01, 0.5], *options, "heldout.prior_weight=0")
    assert free.min() > 0.75


def test_rates_reach_no_dropout_where_there_is_no_noise():
    x = np.random.default_rng(0).normal(size=(1000, 3))
    options = "model.hidden=[]", "model.frequencies=0", "model.input_clip=null"
    assert last_rates(Table(x, x @ [1, 2, 3]), [0.01, 0.5], *options).max() < 1 / 131_072


def test_no_rate_rises_in_the_first_twentieth():
    dataset, starts = generated.load("friedman-2k"), [1e-5] * 3
    settings = tiny("train.steps=400", "validation.checks=20")
    paths = np.array(
        [[c.rates for c in f.checks] for f in fit(dataset, settings, "heldout", [0, 1, 2], starts)]
    )
    assert paths[:, 0].max() <= 1.0001e-5 < paths[:, 1:].max()


def test_the_rates_read_the_rows_that_validation_reads():
    settings = tiny("validation.rows=5")
    data = table().datamodule(Member(0), setup_of(table(), settings).network.loading())
    checked = {value for _, y in data.val_dataloader() for value in y.tolist()}
    read = {value for _, y in islice(data.heldout_batches(4), 20) for value in y.tolist()}
    assert (len(checked), read) == (5, checked)
