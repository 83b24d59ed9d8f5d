"""Mixes the predictions of several saved models, with equal weights.

Each member has been through its own likelihood and post-hoc step, and has standardised the target
by its own training rows. So whole distributions are mixed, in the target's own units.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from study.core.rows import Arrays
from study.likelihoods.categorical import Probabilities
from study.likelihoods.gaussian import Mixture
from study.metrics.rows import described

_BISECTIONS = 16


class InTargetUnits(NamedTuple):
    """One member's predictive distribution for a regression, in the target's own units.

    A value in those units is `standardised * scale + centre`.
    """

    standardised: Mixture
    centre: Tensor | float
    scale: Tensor | float

    @property
    def mean(self) -> Tensor:
        """Each row's mean."""
        return self._restore(self.standardised.guess)

    @property
    def interval(self) -> Tensor:
        """The member's own 95% interval, (2, rows)."""
        return self._restore(torch.stack(self.standardised.interval))

    @property
    def variances(self) -> Tensor:
        """The aleatoric and the epistemic variance, (2, rows)."""
        parts = self.standardised.aleatoric, self.standardised.epistemic
        return torch.stack(parts).double() * self.scale**2

    def stretched(self, factors: Tensor) -> "InTargetUnits":
        """Return a copy with the same means, and each row's variance multiplied by its factor."""
        scale = self.scale * factors.sqrt()
        return self._replace(centre=self.mean - scale * self.standardised.guess, scale=scale)

    def quantile(self, share: float) -> Tensor:
        """Return the value that this share of each row's distribution lies below."""
        return self._restore(self.standardised.quantile(share))

    def cdf(self, targets: Tensor) -> Tensor:
        """Return the probability of a value below each target."""
        return self.standardised.cdf(self._standardise(targets))

    def nll(self, targets: Tensor) -> Tensor:
        """Return the negative log density of each target."""
        nll = self.standardised.nll(self._standardise(targets)).double()
        return nll + torch.as_tensor(self.scale).log()

    def _restore(self, values: Tensor) -> Tensor:
        return values.double() * self.scale + self.centre

    def _standardise(self, targets: Tensor) -> Tensor:
        return ((targets - self.centre) / self.scale).to(self.standardised.means)


class PooledNumbers:
    """An ensemble's predictive distribution for a regression, for one batch of rows.

    It is a mixture of the members' distributions, each stretched about its own mean. With s² for
    the members' mean variance and d for the variance of their means, the stretch makes their mean
    variance max(s² - 2d, 2d).

    A plain mixture would be too wide where the members agree. Each member's variance already allows
    for its own error d, which averaging removes, and mixing adds d once more: hence s² - 2d. Where
    the members disagree much, as between the training rows, they also share errors that none of
    them shows: hence the floor of 2d.
    """

    def __init__(self, members: Sequence[InTargetUnits]) -> None:
        self.members = members
        self._means = torch.stack([member.mean for member in members])
        self._disagreement = self._means.var(0, correction=0)
        self._variances = torch.stack([member.variances for member in members]).mean(0)
        relative_2d = 2 * self._disagreement / self._variances.sum(0)
        factors = torch.maximum(1 - relative_2d, relative_2d)
        self._components = [member.stretched(factors) for member in members]

    def arrays(self) -> Arrays:
        """Return each row's prediction, interval and uncertainties."""
        lower, upper = self._interval()
        aleatoric, epistemic = self._variances
        columns = {
            "prediction": self._means.mean(0),
            "lower_95": lower,
            "upper_95": upper,
            "aleatoric": aleatoric,
            "epistemic": epistemic + self._disagreement,
        }
        return {name: values.cpu().numpy() for name, values in columns.items()}

    def nll(self, targets: Tensor) -> Tensor:
        """Return the negative log density of each target."""
        nlls = torch.stack([component.nll(targets) for component in self._components])
        return math.log(len(nlls)) - (-nlls).logsumexp(0)

    def _interval(self) -> tuple[Tensor, Tensor]:
        mixtures = [member.standardised for member in self.members]
        if len(mixtures) == 1 or all(mixture.bound is not None for mixture in mixtures):
            # This holds every value that is in at least half of the members' own intervals.
            lowers, uppers = self._members_intervals()
            # torch's median is the lower of two middle values, so the upper end is negated.
            return lowers.median(0).values, -(-uppers).median(0).values
        lower, upper = self._quantile(0.025), self._quantile(0.975)
        if any(mixture.tails is not None for mixture in mixtures):
            # The members' intervals were lengthened for a skew, which their densities do not show.
            lowers, uppers = self._members_intervals()
            return lower.minimum(lowers.mean(0)), upper.maximum(uppers.mean(0))
        return lower, upper

    def _members_intervals(self) -> Tensor:
        return torch.stack([member.interval for member in self.members], dim=1)

    def _quantile(self, share: float) -> Tensor:
        """Return the mixture's quantile, by bisection between the components' own quantiles."""
        low, high = torch.stack([each.quantile(share) for each in self._components]).aminmax(dim=0)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            below = torch.stack([each.cdf(middle) for each in self._components]).mean(0) < share
            low, high = middle.where(below, low), high.where(below, middle)
        return (low + high) / 2


class PooledClasses:
    """An ensemble's mean class probabilities, for one batch of rows."""

    def __init__(self, members: Sequence[Probabilities]) -> None:
        self.members = members
        self._mixture = members[0] if len(members) == 1 else _averaged(members)

    def arrays(self) -> Arrays:
        """Return each row's class, probabilities and uncertainties, and any conformal set."""
        arrays = described(self._mixture)
        if "set_95" in arrays:
            votes = torch.stack([member.members for member in self.members]).sum(0)
            arrays["set_95"] = (2 * votes >= len(self.members)).cpu().numpy()
        return arrays

    def nll(self, targets: Tensor) -> Tensor:
        """Return the negative log probability of each target, which is a class's index."""
        return self._mixture.nll(targets)


def _averaged(members: Sequence[Probabilities]) -> Probabilities:
    logarithms = torch.stack([member.log_probabilities for member in members])
    return Probabilities(
        probabilities=torch.stack([member.probabilities for member in members]).mean(0),
        log_bound=logarithms.amax(0) - math.log(len(members)),
        aleatoric=torch.stack([member.aleatoric for member in members]).mean(0),
        bound=members[0].bound,  # It only marks that there is a set, which the members vote on.
    )
