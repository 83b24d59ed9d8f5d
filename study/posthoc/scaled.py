"""Temperature scaling (Guo et al. 2017) for classes, and one factor on a regression's variance."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor, nn

from study.likelihoods.categorical import Probabilities
from study.likelihoods.gaussian import Mixture

_LOG_FACTORS = np.linspace(-5, 5, 41)
# The deviation of a prior on a log temperature below 0. A few rows without an error would
# otherwise ask for a temperature of 0, and the first wrong test row would cost hundreds of nats.
_SHARPENING = 0.5


class Scaled(nn.Module):
    """A post-hoc step that scales the combined prediction, keeping its mean or likeliest class."""

    factor: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("factor", torch.ones((), dtype=torch.float64))

    def fit(self, batches: Iterable[tuple[Mixture | Probabilities, Tensor]]) -> None:
        """Choose the factor with the lowest NLL on these validation batches.

        The NLL is summed on a grid of factors and interpolated, so no prediction has to be held.
        """
        summed: Tensor | float = 0.0  # It stays on the device, so that no batch waits for a GPU.
        has_classes = False
        for prediction, targets in batches:
            summed = summed + _nll_by_factor(prediction, targets)
            has_classes = isinstance(prediction, Probabilities)
        totals = np.zeros(len(_LOG_FACTORS)) + torch.as_tensor(summed).cpu().numpy()
        if has_classes:
            totals += (_LOG_FACTORS.clip(max=0) / _SHARPENING) ** 2 / 2
        best = int(np.nanargmin(totals))
        near = slice(max(0, best - 2), best + 3)
        fine = np.linspace(_LOG_FACTORS[near][0], _LOG_FACTORS[near][-1], 1001)
        curve = CubicSpline(_LOG_FACTORS[near], np.nan_to_num(totals[near]))(fine)
        self.factor.fill_(np.exp(fine[curve.argmin()]))

    def forward(self, prediction: Mixture | Probabilities) -> Mixture | Probabilities:
        scaled = _scaled(prediction, self.factor.item())
        if isinstance(scaled, Mixture):
            return scaled
        # A temperature adds no disagreement between samples, so the epistemic part stays.
        aleatoric = (scaled.entropy - prediction.epistemic).clamp(min=0)
        return replace(scaled, aleatoric=aleatoric, chosen=prediction.guess)


def _nll_by_factor(prediction: Mixture | Probabilities, targets: Tensor) -> Tensor:
    """Return the summed NLL of these points under each factor of the grid."""
    factors = np.exp(_LOG_FACTORS).tolist()
    if isinstance(prediction, Mixture):
        return torch.stack([_scaled(prediction, f).nll(targets).double().sum() for f in factors])
    # A softmax would find the largest logarithm again for each factor.
    largest = prediction.log_probabilities.amax(1)
    gaps = prediction.log_probabilities - largest[:, None]
    of_targets = (largest + prediction.nll(targets)).double().sum()

    def total(factor: float) -> Tensor:
        normalisers = (gaps * (math.log2(math.e) / factor)).exp2_().sum(1).log_()
        return normalisers.double().sum() + of_targets / factor

    return torch.stack([total(factor) for factor in factors])


def _scaled(prediction: Mixture | Probabilities, factor: float) -> Mixture | Probabilities:
    if isinstance(prediction, Mixture):
        means = torch.lerp(prediction.guess, prediction.means, factor**0.5)
        factors = (prediction.floor / prediction.scales.square()).clamp(min=factor)
        return replace(prediction, means=means, variances=factors * prediction.variances)
    logarithms = (prediction.log_probabilities / factor).log_softmax(1)
    return Probabilities(logarithms.exp(), logarithms, prediction.aleatoric, prediction.void)
