"""Regression with Gaussian noise. The network's two outputs are a mean and a log variance."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import NormalDist
from typing import Self

import torch
from torch import Tensor

from study.likelihoods.base import Likelihood

VARIANCE_FLOOR = 1e-6
"""The least noise variance, as a share of the training targets' variance."""

_BISECTIONS, _MOST_LAGS = 16, 100


def variance_of(raw: Tensor) -> Tensor:
    """Return the variance that a network's raw log variance stands for."""
    # The cap keeps float32 finite on inputs far outside the training data.
    return raw.clamp(max=30).exp() + VARIANCE_FLOOR


def gaussian_nll(mean: Tensor, variance: Tensor, targets: Tensor) -> Tensor:
    return 0.5 * ((targets - mean).square() / variance + (2 * math.pi * variance).log())


@dataclass(frozen=True)
class Mixture:
    """A regression's prediction: an equally weighted mixture of one Gaussian for each sample.

    All values are in the units of the standardised targets.

    Example:
        >>> means = torch.tensor([[0.0], [2.0]])  # (samples, rows)
        >>> prediction = Mixture(means, variances=torch.full((2, 1), 0.5))
        >>> prediction.guess, prediction.aleatoric, prediction.epistemic
        (tensor([1.]), tensor([0.5000]), tensor([1.]))
    """

    means: Tensor
    """Each sample's mean, (samples, rows)."""
    variances: Tensor
    """Each sample's noise variance, (samples, rows)."""
    floor: float = field(default=0.0, kw_only=True)
    """The least squared scale that a post-hoc step may leave a sample with."""
    widening: Tensor | float = field(default=0.0, kw_only=True)
    """The part of the variances that is epistemic, by row."""
    bound: float | None = field(default=None, kw_only=True)
    """The largest nonconformity of a target in the conformal interval, if one was fitted."""
    tails: Tensor | None = field(default=None, kw_only=True)
    """The ends that the 95% interval reaches at least, whatever the variances are, (2, rows)."""

    @property
    def scales(self) -> Tensor:
        """The scale of each sample's noise, (samples, rows)."""
        return self.variances.sqrt()

    @property
    def guess(self) -> Tensor:
        """The mean of the mixture, (rows,)."""
        return self.means.mean(0)

    @property
    def aleatoric(self) -> Tensor:
        """The samples' mean noise variance, (rows,)."""
        return self.variances.mean(0) - self.widening

    @property
    def epistemic(self) -> Tensor:
        """The variance of the samples' means, (rows,)."""
        return (self.means - self.guess).square().mean(0) + self.widening

    @property
    def deviation(self) -> Tensor:
        """The standard deviation of the whole mixture."""
        return (self.aleatoric + self.epistemic).sqrt()

    @property
    def information(self) -> Tensor:
        """The Fisher information about each sample's mean, (samples, rows)."""
        return 1 / self.variances

    @cached_property
    def interval(self) -> tuple[Tensor, Tensor]:
        """The ends of the conformal 95% interval, or else of the central one with any tails."""
        if self.bound is not None:
            reach = self.bound * self.deviation
            return self.guess - reach, self.guess + reach
        low, high = self.quantile(0.025), self.quantile(0.975)
        if self.tails is not None:
            low, high = low.minimum(self.tails[0]), high.maximum(self.tails[1])
        return low, high

    def nonconformity(self, targets: Tensor) -> Tensor:
        """Return each target's error in standard deviations, by which conformal ranks it."""
        return (targets - self.guess).abs() / self.deviation

    def nll(self, targets: Tensor) -> Tensor:
        """Return each target's negative log density, (rows,)."""
        return math.log(len(self.means)) - (-self._sample_nlls(targets)).logsumexp(0)

    def points(self, targets: Tensor) -> tuple[Self, Tensor]:
        """Return the prediction and the targets as one flat batch on the CPU."""
        means, variances = (part.flatten(1).cpu() for part in (self.means, self.variances))
        parts = {
            "means": means,
            "variances": variances,
            "tails": None if self.tails is None else self.tails.flatten(1).cpu(),
            "widening": torch.as_tensor(self.widening).cpu(),
        }
        return replace(self, **parts), targets.flatten().cpu()  # type: ignore[arg-type]

    def cdf(self, targets: Tensor) -> Tensor:
        """Return the probability of a value below each target, (rows,)."""
        below: Tensor = torch.special.ndtr((targets - self.means) / self.scales)
        return below.mean(0)

    def quantile(self, share: float) -> Tensor:
        """Return each row's quantile at this share, by bisection between the samples' own."""
        low, high = self._sample_quantiles(share).aminmax(dim=0)
        if len(self.means) == 1:
            return low
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            below = self.cdf(middle) < share
            low, high = middle.where(below, low), high.where(below, middle)
        return torch.lerp(low, high, 0.5)

    def crps(self, targets: Tensor) -> Tensor:
        """Return each row's CRPS, E abs(X - y) - E abs(X - X') / 2, as in Grimit et al. (2006).

        Of many samples, each is paired with only its next hundred, which stand for the rest.
        """
        means, variances = self.means, self.variances
        count = len(means)
        # Around a circle, a lag stands for two pairs of each sample; the opposite one for one.
        longest = min(count // 2, _MOST_LAGS)
        lags = {lag: 1 if 2 * lag == count else 2 for lag in range(1, longest + 1)}
        spread = _mean_absolute(torch.zeros_like(means), 2 * variances).sum(0)
        for lag, weight in lags.items():
            pairs = _mean_absolute(means - means.roll(lag, 0), variances + variances.roll(lag, 0))
            spread += weight * (count - 1) / sum(lags.values()) * pairs.sum(0)
        return _mean_absolute(targets - means, variances).mean(0) - spread / (2 * count**2)

    def _sample_nlls(self, targets: Tensor) -> Tensor:
        return gaussian_nll(self.means, self.variances, targets)

    def _sample_quantiles(self, share: float) -> Tensor:
        return self.means + NormalDist().inv_cdf(share) * self.scales


def _mean_absolute(mean: Tensor, variance: Tensor) -> Tensor:
    """Return the mean absolute value of a Gaussian."""
    width = (2 * variance).sqrt()
    z = mean / width
    return mean * z.erf() + width / math.sqrt(math.pi) * (-z * z).exp()


class Gaussian(Likelihood[Mixture]):
    """The Gaussian likelihood, for outputs of a mean and a log variance."""

    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return gaussian_nll(*_mean_and_variance(outputs, 1), targets)

    def combined_nll(self, samples: Tensor, targets: Tensor) -> Tensor:
        # One Gaussian with the mixture's moments: a mixture of few samples can ignore its wild
        # ones, which lets the input's rate run away.
        mixture = Mixture(*_mean_and_variance(samples, 2))
        return gaussian_nll(mixture.guess, mixture.aleatoric + mixture.epistemic, targets)

    def combine(self, samples: Iterable[Tensor]) -> Mixture:
        return Mixture(*_mean_and_variance(torch.stack(list(samples)), 2))


def _mean_and_variance(outputs: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    mean, raw = outputs.unbind(axis)
    return mean, variance_of(raw)
