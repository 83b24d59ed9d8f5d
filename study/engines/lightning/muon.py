"""Muon (Jordan et al. 2024) for convolutions, and Adam for all else.

torch's own Muon takes only matrices, and works in bfloat16, which most CPUs would have to emulate.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module
from torch.optim import Adam

from study.dropout.layers import Layer
from study.dropout.rows import is_channels_last
from study.engines.machine import matmul_precision

MOMENTUM = 0.95
_QUINTIC, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
_ADAM_SIZE = 0.2  # The RMS of Adam's usual update (Liu et al. 2025), so both share one lr.


class Muon(Adam):
    """An optimiser that steps convolutions by Muon. Its arguments after `network` are Adam's."""

    def __init__(self, network: Module, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        layers = (each for each in network.modules() if isinstance(each, Layer))
        convolutions = (each for each in layers if not isinstance(each, Linear))
        self.kernels = {convolution.weight for convolution in convolutions}

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            kernels = [p for p in group["params"] if p in self.kernels and p.grad is not None]
            if kernels:
                self._step_kernels(kernels, group["lr"])
        super().step()
        return loss

    @torch.no_grad()
    def _step_kernels(self, kernels: list[Any], lr: float) -> None:
        for kernel in kernels:
            if not self.state[kernel]:
                self.state[kernel].update(step=torch.zeros(()), momentum=torch.zeros_like(kernel))
        momenta = [self.state[kernel]["momentum"] for kernel in kernels]
        gradients = [kernel.grad for kernel in kernels]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, MOMENTUM)  # Nesterov's look ahead.
        # The order of a matrix's columns makes no difference, so each stays as it is in memory.
        weights, matrices = [], []
        for kernel, gradient in zip(kernels, gradients, strict=True):
            last = is_channels_last(kernel)
            weights.append(kernel.movedim(1, 3) if last else kernel)
            matrices.append((gradient.movedim(1, 3) if last else gradient).flatten(1))
            kernel.grad = None  # So Adam skips it.
        directions = [
            matrix.reshape(weight.shape)
            for matrix, weight in zip(orthogonalised(matrices), weights, strict=True)
        ]
        torch._foreach_mul_(directions, [_ADAM_SIZE * max(m.shape) ** 0.5 for m in matrices])
        torch._foreach_add_(weights, directions, alpha=-lr)


@matmul_precision("highest")  # TF32 is too coarse for the squares of small singular values.
def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Return the matrices with their singular values moved to about 1.

    Each Newton-Schulz iteration multiplies a matrix X by a polynomial of its Gram matrix X X^T. So
    the iterations can run on that small matrix alone, in one batch for all of the same size.
    """
    wide = [matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices]
    numbers_by_height = defaultdict(list)
    for number, matrix in enumerate(wide):
        numbers_by_height[len(matrix)].append(number)
    results = list(matrices)
    for numbers in numbers_by_height.values():
        grams = torch.stack([wide[number] @ wide[number].T for number in numbers])
        for number, multiplier in zip(numbers, _multipliers(grams), strict=True):
            matrix = matrices[number]
            results[number] = (
                multiplier @ matrix if wide[number] is matrix else matrix @ multiplier.T
            )
    return results


def _multipliers(grams: Tensor) -> Tensor:
    """Return, for each Gram matrix X X^T, what all the iterations together multiply X by."""
    a, b, c = _QUINTIC
    squared_norms = grams.diagonal(dim1=1, dim2=2).sum(1).clamp(min=1e-24)[:, None, None]
    grams = grams / squared_norms
    product = None
    for remaining in reversed(range(_ITERATIONS)):
        polynomial = grams.baddbmm(grams, grams, beta=b, alpha=c)
        polynomial.diagonal(dim1=1, dim2=2).add_(a)
        product = polynomial if product is None else polynomial @ product
        if remaining:
            grams = polynomial @ grams @ polynomial
    assert product is not None
    return product * squared_norms.rsqrt()
