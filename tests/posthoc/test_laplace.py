"""The Laplace approximation, against a Gaussian process and the full Hessian."""

import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct
from torch import nn

from datamodules.core.descriptions import Input
from datamodules.core.seeding import Member
from study.engines.lightning import engine as lightning
from study.engines.stack import engine as stack
from study.likelihoods.categorical import Categorical
from study.likelihoods.gaussian import Gaussian, Mixture
from study.likelihoods.student import StudentT
from study.models.network import Network
from study.posthoc.laplace import Curvature, Laplace, LastLayer, Linearised
from tests.helpers import record, setup_of, table, tiny

pytestmark = pytest.mark.usefixtures("float64")


def test_a_regressions_variance_is_that_of_a_linear_gaussian_process():
    features, new, noise = torch.randn(30, 4), 3 * torch.randn(8, 4), torch.rand(30) + 0.1
    parts = zip(features.split(16), noise.split(16), strict=True)
    curvature = Curvature.of((x, Mixture(0 * v[None], v[None])) for x, v in parts)
    layer = LastLayer(curvature, new, [torch.zeros(8, 2)])
    found = Linearised([layer], Gaussian().combine, 1).at(precision=2.0)
    kernel = ConstantKernel(1 / 2.0) * DotProduct(sigma_0=1)
    process = GaussianProcessRegressor(kernel, alpha=noise.numpy(), optimizer=None)
    _, deviation = process.fit(features, np.zeros(30)).predict(new, return_std=True)
    assert found.epistemic.numpy() == pytest.approx(deviation**2)
    assert found.aleatoric.numpy() == pytest.approx(1, abs=1e-5)


def test_student_ts_information_is_the_variance_of_its_score():
    outputs = torch.tensor([[0.0, 0.7, -1.0]]).repeat(200_000, 1).requires_grad_()
    mixture = StudentT().combine([outputs.detach()])
    y = torch.distributions.StudentT(mixture.dof.item(), 0, mixture.scales[0]).sample()
    (score,) = torch.autograd.grad(StudentT().nll(outputs, y).sum(), outputs)
    assert mixture.information[0, 0].item() == pytest.approx(score[:, 0].var().item(), rel=0.01)


def test_the_classes_probabilities_are_those_of_weights_drawn_from_the_full_hessian():
    """The Kronecker factors are exact where all rows have the same probabilities, as here."""
    features, new = torch.randn(40, 3), 2 * torch.randn(5, 3)
    weights = torch.cat([torch.zeros(3, 3), torch.tensor([[1.0], [0.0], [-1.0]])], dim=1)

    def logits(w, x):
        return x @ w[..., :3].mT + w[..., None, :, 3]

    def loss(w):
        return -logits(w, features).log_softmax(1)[:, 0].sum() + 0.5 / 2 * w.square().sum()

    hessian = torch.autograd.functional.hessian(loss, weights).view(12, 12)
    posterior = torch.distributions.MultivariateNormal(weights.flatten(), precision_matrix=hessian)
    expected = Categorical().combine(logits(posterior.sample([4000]).view(-1, 3, 4), new))
    curvature = Curvature.of([(features, Categorical().combine([logits(weights, features)]))])
    layer = LastLayer(curvature, new, [logits(weights, new)])
    found = Linearised([layer], Categorical().combine, 4000).at(0.5)
    assert found.probabilities.numpy() == pytest.approx(expected.probabilities.numpy(), abs=0.015)
    assert found.epistemic.numpy() == pytest.approx(expected.epistemic.numpy(), rel=0.1)


def test_the_precision_is_the_one_that_made_the_validation_rows():
    curvature = Curvature.of([(torch.zeros(1, 2), Mixture(torch.zeros(1, 1), torch.ones(1, 1)))])
    layer = LastLayer(curvature, x := torch.randn(3000, 2), [torch.zeros(3000, 2)])
    y = (x * torch.randn(3000, 2) / 0.1**0.5).sum(1) + 2**0.5 * torch.randn(3000)
    (step := Laplace()).fit([(Linearised([layer], Gaussian().combine, 1), y)])
    assert step.precision.item() == pytest.approx(0.1)


def test_both_engines_give_what_the_last_layer_reads():
    spec, x = setup_of(table(3), tiny()).network, torch.randn(6, 4)
    plain, fast = (
        each.load(spec, Input((4,), numbers=4), Member(0), None) for each in (lightning, stack)
    )
    torch.testing.assert_close(plain.network[-1].layer(plain.features(x)), plain(x, "off"))
    torch.testing.assert_close(fast.features(x), plain.features(x))


def test_a_last_convolution_reads_patches_and_a_pooled_one_their_mean():
    last, x = nn.Conv2d(2, 3, 3, stride=2, bias=False), torch.randn(4, 2, 7, 9)
    spec, weight = setup_of(table(3), tiny()).network, last.weight.flatten(1)
    for body in (last, nn.Sequential(last, nn.AdaptiveAvgPool2d(1), nn.Flatten())):
        network = Network(body, spec, Member(0))
        outputs = torch.einsum("ck,nk...->nc...", weight, network.features(x))
        torch.testing.assert_close(outputs, network(x, "off"))


def test_it_gives_a_network_without_dropout_doubt_about_pixels(tmp_path):
    torch.set_default_dtype(torch.float32)
    small = "datasets=shapes", "models=segnet", "model.width=2", "train.steps=2", "seeds=1"
    tables, _ = record(tmp_path, *small, "methods=none,none+laplace", "test.samples=2")
    plain, laplace = tables.results.query("inference == 'mc'").itertuples()
    assert laplace.epistemic > plain.epistemic == 0
    assert laplace.passes == plain.passes + 2 * (64 + 24)
