"""The metrics for regression, against known values and other libraries."""

import math

import numpy as np
import pytest
import scoringrules
import torch
from scipy import optimize, stats

from datamodules.core.descriptions import DatasetInfo
from study.likelihoods.gaussian import VARIANCE_FLOOR, Gaussian, Mixture
from study.metrics.evaluation import score


def mixture(means, sigmas):
    """Build a mixture from means and standard deviations, each (samples, points)."""
    means = torch.as_tensor(means, dtype=torch.float64)
    return Mixture(means, torch.as_tensor(sigmas, dtype=torch.float64).square().expand_as(means))


def scores(prediction, targets, scale=1.0, batch=10**9):
    parts = map(Mixture, prediction.means.split(batch, 1), prediction.variances.split(batch, 1))
    batches = zip(parts, torch.as_tensor(targets, dtype=torch.float64).split(batch), strict=True)
    return score(batches, DatasetInfo("regression", "", 1, (), 1, 1, 1, True), scale)


def test_nll_is_in_the_targets_units():
    assert scores(mixture([[0.5]], 1), [0.5], 10).metrics["nll"] == pytest.approx(3.221524)


@pytest.mark.parametrize("repeats", [1, 3])
def test_the_mixture_is_taken_point_by_point(repeats):
    metrics = scores(mixture([[0, 2], [2, 0]] * repeats, 1), [0, 0]).metrics
    assert metrics["nll"] == pytest.approx(1.485158)
    assert metrics["crps"] == pytest.approx(0.600211, abs=1e-6)


def test_variance_splits_into_aleatoric_and_epistemic():
    metrics = scores(mixture([[1], [3]], 2), [0]).metrics
    assert (metrics["aleatoric"], metrics["epistemic"]) == pytest.approx((4, 1))
    assert math.sqrt(metrics["aleatoric"] + metrics["epistemic"]) == pytest.approx(2.236068)


def test_a_small_spread_around_a_large_mean_survives_float32():
    means = 450 + 0.01 * torch.randn(2000, 1, 50)
    variance = Mixture(means, torch.ones_like(means)).epistemic
    torch.testing.assert_close(variance, torch.full_like(variance, 1e-4), rtol=0.15, atol=0)


def test_targets_drawn_from_the_mixture_are_calibrated():
    means, sigmas = 3 * torch.randn(4, 20_000), torch.rand(4, 20_000) + 0.1
    targets = torch.normal(means, sigmas).gather(0, torch.randint(4, (1, 20_000)))[0]
    metrics = scores(mixture(means, sigmas), targets).metrics
    assert metrics["calibration_rmse"] < 0.007
    assert metrics["coverage_95"] == pytest.approx(0.95, abs=0.005)


@pytest.mark.parametrize("batch", [7, 100])
def test_metrics_agree_with_scipy_and_scoringrules(batch):
    generator, scale = np.random.default_rng(0), 3.0
    means, sigmas = generator.normal(size=(6, 40)), generator.uniform(0.1, 2, (6, 40))
    y = generator.normal(size=40)
    found = scores(mixture(means, sigmas), y, scale, batch).metrics

    means, sigmas, y = scale * means, scale * sigmas, scale * y
    cdf, levels = stats.norm.cdf(y, means, sigmas).mean(0), np.arange(1, 20) / 20
    covered = np.array([((cdf >= (1 - c) / 2) & (cdf <= (1 + c) / 2)).mean() for c in levels])

    chance = stats.binom(40, levels).var() / 40**2

    def quantile(row, share):
        below = stats.norm(means[:, row], sigmas[:, row]).cdf
        return optimize.brentq(lambda value: below(value).mean() - share, -99, 99)

    widths = [quantile(row, 0.975) - quantile(row, 0.025) for row in range(40)]
    assert found.pop("width_95") == pytest.approx(np.mean(widths), rel=1e-4)
    assert found == pytest.approx(
        {
            "rmse": np.sqrt(((means.mean(0) - y) ** 2).mean()),
            "nll": -np.log(stats.norm.pdf(y, means, sigmas).mean(0)).mean(),
            "crps": scoringrules.crps_mixnorm(y, means.T, sigmas.T, backend="numpy").mean(),
            "coverage_95": covered[-1],
            "calibration_rmse": np.sqrt(np.mean((covered - levels) ** 2 - chance)),
            "epistemic": means.var(0).mean(),
            "aleatoric": (sigmas**2).mean(),
        }
    )


def test_retention_drops_the_least_certain_first():
    sigmas, errors = torch.logspace(-1, 1, 20), torch.randn(20)
    order = torch.randperm(20)
    found = scores(mixture(torch.zeros(1, 20), sigmas[order]), errors[order], 2.0).retention
    expected = [2 * errors[:kept].square().mean().sqrt().item() for kept in range(2, 21, 2)]
    assert found == pytest.approx(expected, rel=1e-5)


def test_the_noise_has_a_floor():
    outputs = torch.tensor([[[0.0], [-500.0]]])
    expected = -stats.norm.logpdf(0, scale=math.sqrt(VARIANCE_FLOOR))
    assert Gaussian().nll(outputs, torch.zeros(1, 1)).item() == pytest.approx(expected)


def test_heldout_nll_is_that_of_one_gaussian_with_the_total_variance():
    samples = torch.tensor([[1.0, math.log(4)], [3.0, math.log(4)]]).view(2, 1, 2, 1)
    found = Gaussian().combined_nll(samples, torch.zeros(1, 1)).item()
    assert found == pytest.approx(-stats.norm.logpdf(0, 2, math.sqrt(5)))


def test_the_crps_of_many_samples_needs_only_some_of_their_pairs():
    generator = np.random.default_rng(0)
    means, sigmas = generator.normal(size=(600, 5)), generator.uniform(0.1, 2, (600, 5))
    y = generator.normal(size=5)
    expected = scoringrules.crps_mixnorm(y, means.T, sigmas.T, backend="numpy").mean()
    assert scores(mixture(means, sigmas), y).metrics["crps"] == pytest.approx(expected, rel=2e-3)
