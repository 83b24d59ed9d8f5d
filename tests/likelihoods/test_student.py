"""Student-t noise against SciPy, and against numerical integration."""

import numpy as np
import pytest
import torch
from scipy import integrate, stats

from study.likelihoods.student import StudentT
from study.posthoc.scaled import Scaled


@pytest.fixture(params=[(-9, -9, -9, -9, -9), (-1, 0, 0, 2, 9)], ids=["one network", "an ensemble"])
def case(request):
    """Outputs (samples, rows, 3), targets, and SciPy's distributions, (samples, rows)."""
    outputs = torch.randn(5, 4, 3)
    outputs[..., 2] = torch.tensor(request.param)[:, None]
    mean, raw, raw_dof = outputs.double().numpy().transpose(2, 0, 1)
    oracle = stats.t(3 + np.exp(np.minimum(raw_dof, 5) + 2), mean, np.sqrt(np.exp(raw) + 1e-6))
    return outputs, torch.tensor([0.3, -1.0, 4.0, -20.0]), oracle


def test_the_nll_of_a_sample_and_of_the_mixture(case):
    outputs, y, oracle = case
    np.testing.assert_allclose(StudentT().nll(outputs[4], y), -oracle.logpdf(y)[4], rtol=1e-5)
    mixture = StudentT().combine(outputs)
    np.testing.assert_allclose(mixture.nll(y), -np.log(oracle.pdf(y).mean(0)), rtol=1e-5)


def test_moments_cdf_and_quantiles(case):
    outputs, y, oracle = case
    mixture, y = StudentT().combine(outputs).points(y)
    np.testing.assert_allclose(mixture.aleatoric, oracle.var().mean(0), rtol=1e-5)
    np.testing.assert_allclose(mixture.epistemic, oracle.mean().var(0), rtol=1e-5)
    np.testing.assert_allclose(mixture.cdf(y), oracle.cdf(y).mean(0), atol=2e-6)
    for share in (0.025, 0.975):
        np.testing.assert_allclose(oracle.cdf(mixture.quantile(share)).mean(0), share, atol=1e-5)


def test_the_crps_is_the_integral_of_the_squared_gap(case):
    outputs, y, oracle = case

    def gaps(distance):
        below, above = (oracle.cdf(y.numpy() + side * distance).mean(0) for side in (-1, 1))
        return below**2 + (1 - above) ** 2

    expected, _ = integrate.quad_vec(gaps, 0, np.inf, epsrel=1e-6)
    np.testing.assert_allclose(StudentT().combine(outputs).crps(y), expected, rtol=1e-3)


def test_scaling_keeps_the_tails(case):
    (outputs, y, oracle), step = case, Scaled()
    dof, mean, scale = (values[0] for values in oracle.args)
    step.factor.fill_(4)
    scaled = step(StudentT().combine(outputs[:1]))
    np.testing.assert_allclose(scaled.nll(y), -stats.t.logpdf(y, dof, mean, 2 * scale), rtol=1e-5)


def test_the_combined_nll_widens_the_scale_by_the_spread_of_the_means(case):
    outputs, y, oracle = case
    dof, means, scales = oracle.args
    scale = np.sqrt((scales**2).mean(0) + means.var(0))
    expected = -stats.t.logpdf(y, dof[0], means.mean(0), scale)
    np.testing.assert_allclose(StudentT().combined_nll(outputs, y), expected, rtol=1e-5)
