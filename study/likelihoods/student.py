"""Regression with Student-t noise, whose heavy tails forgive outliers among the targets.

The three outputs are a mean, a raw log of the squared scale, and the raw degrees of freedom. A
network learns one value of the last for all rows.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import torch
from scipy.special import beta, stdtr, stdtrit
from torch import Tensor

from study.likelihoods.base import Likelihood
from study.likelihoods.gaussian import Mixture, variance_of

LEAST_DOF = 3.0
"""The least degrees of freedom. Nearer to 2, the tails would dominate the variance."""

_SLICES = 64
_REACH, _KNOTS = 10.0, 4001  # The range and the size of the CDF's table, over asinh(z).


def student_nll(mean: Tensor, squared_scale: Tensor, dof: Tensor, targets: Tensor) -> Tensor:
    half = dof.double() / 2  # In float32 the two large logarithms would not cancel.
    constant = (half.lgamma() - (half + 0.5).lgamma()).to(dof)
    width = dof * squared_scale
    tails = (dof + 1) / 2 * ((targets - mean).square() / width).log1p()
    return constant + (math.pi * width).log() / 2 + tails


@dataclass(frozen=True)
class StudentMixture(Mixture):
    """A `Mixture` of Student-t distributions. Its `variances` are not the squared scales."""

    dof: Tensor
    """Each sample's degrees of freedom, (samples, 1)."""

    @property
    def scales(self) -> Tensor:
        return (self.variances * (1 - 2 / self.dof)).sqrt()

    @property
    def information(self) -> Tensor:
        return (self.dof + 1) / (self.dof + 3) / self.scales.square()

    def points(self, targets: Tensor) -> tuple[Self, Tensor]:
        mixture, targets = super().points(targets)
        return replace(mixture, dof=self.dof.flatten(1).cpu()), targets

    def cdf(self, targets: Tensor) -> Tensor:
        return self._standard_cdf((targets - self.means) / self.scales).mean(0)

    def crps(self, targets: Tensor) -> Tensor:
        """Return each row's CRPS, with the spread from equally likely slices of each sample."""
        scales = self.scales
        z = (targets - self.means) / scales
        distances = scales * (z * (2 * self._standard_cdf(z) - 1) + 2 * _tail_mean(z, self.dof))
        centred = (self.means - self.guess).T[..., None]
        slices = centred.addcmul(scales.T[..., None], self._by_sample(_slice_means))
        ordered = torch.from_numpy(np.sort(slices.flatten(1).numpy()))  # Faster than torch's.
        count = ordered.shape[1]
        return distances.mean(0) - ordered @ torch.arange(1 - count, count, 2).to(z) / count**2

    def _sample_nlls(self, targets: Tensor) -> Tensor:
        return student_nll(self.means, self.scales.square(), self.dof, targets)

    def _sample_quantiles(self, share: float) -> Tensor:
        return self.means + self.scales * self._by_sample(lambda dof: stdtrit(dof, [share]))

    def _standard_cdf(self, z: Tensor) -> Tensor:
        """Interpolate the CDF to within 1e-6, since the exact one takes fifty times as long."""
        table = self._cdf_tables
        place = (z.double().asinh() / _REACH + 1) * (_KNOTS - 1) / 2
        knot = place.nan_to_num().clamp(0, _KNOTS - 2).long()
        share = (place - knot).clamp(0, 1).to(z)
        return table.gather(1, knot).lerp(table.gather(1, knot + 1), share)

    @cached_property
    def _cdf_tables(self) -> Tensor:
        return self._by_sample(_cdf_table)

    def _by_sample(self, table: Callable[[float], np.ndarray]) -> Tensor:
        distinct, of_sample = self.dof[:, 0].unique(return_inverse=True)
        tables = torch.from_numpy(np.stack([table(dof) for dof in distinct.tolist()]))
        return tables.to(self.means)[of_sample]


@lru_cache(64)
def _cdf_table(dof: float) -> np.ndarray:
    return np.asarray(stdtr(dof, np.sinh(np.linspace(-_REACH, _REACH, _KNOTS))))


@lru_cache(64)
def _slice_means(dof: float) -> np.ndarray:
    """Return the means of equally likely slices, widened so that E|X - X'| comes out exact."""
    edges = torch.from_numpy(stdtrit(dof, np.arange(1, _SLICES) / _SLICES))
    tails = _tail_mean(edges, edges.new_tensor(dof)).numpy()
    means = -_SLICES * np.diff(tails, prepend=0, append=0)
    distance = 4 * math.sqrt(dof) * beta(0.5, dof - 0.5) / ((dof - 1) * beta(0.5, dof / 2) ** 2)
    return np.asarray(means * distance / np.abs(means - means[:, None]).mean())


def _tail_mean(z: Tensor, dof: Tensor) -> Tensor:
    """Return the integral of x times the standard density, from z upwards."""
    density = (-student_nll(z.new_zeros(()), z.new_ones(()), dof, z)).exp()
    return density * (dof + z.square()) / (dof - 1)


class StudentT(Likelihood[StudentMixture]):
    """The Student-t likelihood, for outputs of a mean, a log squared scale and raw `dof`."""

    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return student_nll(*_parameters(outputs, 1), targets)

    def combined_nll(self, samples: Tensor, targets: Tensor) -> Tensor:
        """Return the NLL of one Student-t, whose squared scale includes the means' variance."""
        means, squared_scales, dof = _parameters(samples, 2)
        widened = squared_scales.mean(0) + means.var(0, correction=0)
        return student_nll(means.mean(0), widened, dof[0], targets)

    def combine(self, samples: Iterable[Tensor]) -> StudentMixture:
        means, squared_scales, dof = _parameters(torch.stack(list(samples)), 2)
        return StudentMixture(means, squared_scales / (1 - 2 / dof), dof)


def _parameters(outputs: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean, the squared scale and the degrees of freedom that these outputs stand for.

    The degrees of freedom start near 10, and are capped at about 1,000, which is as good as normal.
    """
    mean, raw_scale, raw_dof = outputs.unbind(axis)
    return mean, variance_of(raw_scale), LEAST_DOF + (raw_dof[..., :1].clamp(max=5) + 2).exp()
