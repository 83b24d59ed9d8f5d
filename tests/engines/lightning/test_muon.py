"""Muon against torch's own, and against the polynomial that defines it."""

import pytest
import torch
from torch import nn

from study.engines.lightning.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(8, 6, 3, 3), (24, 5, 1, 1)])
def test_a_kernel_steps_as_under_torchs_muon_and_an_embedding_as_under_adam(shape):
    torch.manual_seed(0)
    convolution = nn.Conv2d(shape[1], shape[0], shape[2]).to(memory_format=torch.channels_last)
    kernel = nn.init.zeros_(convolution.weight)
    matrix = nn.Parameter(torch.zeros(shape).flatten(1))
    embedding, twin = (nn.Parameter(torch.zeros(1, 5, 4)) for _ in range(2))
    optimisers = (
        Muon(convolution, [kernel, embedding], 0.01, fused=True),
        torch.optim.Muon([matrix], 0.01, weight_decay=0, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam([twin], 0.01),
    )
    for _ in range(5):
        kernel.grad, embedding.grad = torch.randn_like(kernel), torch.randn_like(embedding)
        matrix.grad, twin.grad = kernel.grad.flatten(1).clone(), embedding.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.04 * matrix.norm()  # torch's is in bfloat16.
    torch.testing.assert_close(embedding, twin)


@pytest.mark.parametrize("decay", [1.0, 0.7, 1e-3])
def test_iterating_on_gram_matrices_moves_each_singular_value_as_the_polynomial_does(decay):
    """Also where the singular values fall steeply, so that the Gram matrix loses the small ones."""
    torch.manual_seed(0)
    matrices, expected = [], []
    for shape in [(32, 500), (32, 40), (90, 32), (16, 16), (1, 7)]:
        left, values, right = torch.linalg.svd(torch.randn(shape).double(), full_matrices=False)
        values = values * decay ** torch.arange(len(values))
        matrices.append((left * values @ right).float())
        values /= values.norm()
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        expected.append(left * values @ right)
    for found, exact in zip(orthogonalised(matrices), expected, strict=True):
        assert (found - exact).norm() < 0.005 * exact.norm()


def test_a_kernel_without_any_slope_stays():
    convolution = nn.Conv2d(2, 2, 1)
    kernel = nn.init.ones_(convolution.weight)
    kernel.grad = torch.zeros_like(kernel)
    Muon(convolution, [kernel]).step()
    assert kernel.eq(1).all()
