"""A Laplace approximation of the last layer's posterior, with a Kronecker-factored curvature.

The curvature is the Fisher information of the training rows. For a regression it is exact, and
covers the weights of the mean. The prior is Gaussian, with a precision from the validation rows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from study.likelihoods.categorical import Probabilities
from study.likelihoods.gaussian import Mixture

PRECISIONS = [10 ** (half / 2) for half in range(-6, 17)]


class Curvature(NamedTuple):
    """The eigenvectors of both factors, and the products of their eigenvalues."""

    by_feature: Tensor
    by_output: Tensor
    values: Tensor
    """The products of the eigenvalues, (outputs, features + 1), with the bias last."""

    @classmethod
    def of(cls, batches: Iterable[tuple[Tensor, Mixture | Probabilities]]) -> Self:
        """Estimate it from the last layer's inputs (rows, features, ...) and the predictions."""
        feature_factor, output_factor = torch.zeros(()).double(), torch.zeros(()).double()
        count = 0
        for inputs, prediction in batches:
            phi = _with_bias(inputs).movedim(1, -1).flatten(0, -2)
            if isinstance(prediction, Mixture):
                weights = prediction.information[0, :, None]
                output_factor, count = phi.new_ones(1, 1), 1
            else:
                p = prediction.probabilities.movedim(1, -1).flatten(0, -2).double()
                weights = phi.new_tensor(len(p) / len(phi))  # Several pixels may share features.
                output_factor = output_factor + p.sum(0).diag() - p.T @ p
                count += len(p)
            feature_factor = feature_factor + phi.T @ (weights * phi)
        feature_values, by_feature = torch.linalg.eigh(feature_factor)
        output_values, by_output = torch.linalg.eigh(output_factor / count)
        values = output_values.clamp(min=0).outer(feature_values.clamp(min=0))
        return cls(by_feature, by_output, values)

    def variances(self, inputs: Tensor, precision: float) -> Tensor:
        """Return the outputs' variances along `by_output`, (rows, outputs, ...)."""
        loadings = (_with_bias(inputs).movedim(1, -1) @ self.by_feature).square()
        return (loadings @ (1 / (self.values + precision)).T).movedim(-1, 1)


class LastLayer(NamedTuple):
    """The last layer of one network, on one batch."""

    curvature: Curvature
    inputs: Tensor
    """The layer's inputs with dropout off, (rows, features, ...)."""
    samples: Sequence[Tensor]
    """The network's outputs, under any masks."""


@dataclass(frozen=True)
class Linearised:
    """A prediction that still lacks the prior's precision."""

    layers: Sequence[LastLayer]
    combine: Callable[[Iterable[Tensor]], Mixture | Probabilities]
    draws: int
    """The number of draws of each network's logits. A regression adds the variance instead."""

    def at(self, precision: float) -> Mixture | Probabilities:
        """Return the prediction under a prior of this precision."""
        if len(self.layers[0].curvature.by_output) > 1:
            return self.combine(s for layer in self.layers for s in self._logits(layer, precision))
        mixture = self.combine(sample for layer in self.layers for sample in layer.samples)
        assert isinstance(mixture, Mixture)
        each = [layer.curvature.variances(layer.inputs, precision)[:, 0] for layer in self.layers]
        added = (
            torch.stack(each).to(mixture.means).repeat_interleave(len(self.layers[0].samples), 0)
        )
        return replace(mixture, variances=mixture.variances + added, widening=added.mean(0))

    def _logits(self, layer: LastLayer, precision: float) -> Iterator[Tensor]:
        """Yield draws of the logits, which come in opposite pairs and are alike for all rows."""
        shape, directions = layer.samples[0].shape, layer.curvature.by_output.to(layer.samples[0])
        scales = layer.curvature.variances(layer.inputs, precision).sqrt().to(directions)
        if scales.shape != shape:
            scales = interpolate(scales, shape[2:], mode="bilinear")
        half = torch.randn(
            (self.draws + 1) // 2, shape[1], generator=torch.Generator().manual_seed(0)
        )
        for noise, logits in zip(torch.cat([half, -half]).to(scales), cycle(layer.samples)):
            yield logits + torch.einsum("ci,ni...->nc...", directions * noise, scales)


class Laplace(nn.Module):
    """A post-hoc step that adds the uncertainty of the last layer's weights to a prediction."""

    precision: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("precision", torch.ones((), dtype=torch.float64))

    def fit(self, batches: Iterable[tuple[Linearised, Tensor]]) -> None:
        """Choose the prior's precision that has the lowest NLL on these validation batches."""
        totals = torch.zeros((), dtype=torch.float64)
        for linearised, targets in batches:
            nlls = [linearised.at(precision).nll(targets).sum() for precision in PRECISIONS]
            totals = totals + torch.stack(nlls).double()
        self.precision.fill_(PRECISIONS[int(totals.nan_to_num(torch.inf).argmin())])

    def forward(self, linearised: Linearised) -> Mixture | Probabilities:
        return linearised.at(self.precision.item())


def _with_bias(inputs: Tensor) -> Tensor:
    return torch.cat([inputs, torch.ones_like(inputs[:, :1])], dim=1).double()
