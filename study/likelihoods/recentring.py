"""What `likelihood=recentred-gaussian` adds to Gaussian noise, once a network has been trained.

In theory the Gaussian NLL is lowest at the mean, whatever the shape of the noise. In practice a
network explains its few largest targets as noise, and gradient clipping cuts their pull. On
long-tailed targets its predictions then fall short by up to a third, and its symmetric interval
ends too early on the side of the tail.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from study.likelihoods.gaussian import Mixture

Batches = Iterable[tuple[Mixture, Tensor]]
"""Predictions, each with its targets."""

# A quantile of counts lies exactly on a whole number, which rounding must not leave outside.
_MARGIN = 1.001


class Recentring(nn.Module):
    """A correction that moves each prediction and lengthens its interval, in standard deviations.

    Until it is fitted, it changes nothing.
    """

    shift: Tensor
    """The number of deviations at which the training rows' predictions add up to their targets."""
    tails: Tensor
    """The 2.5% and 97.5% quantiles of the validation rows' standardised errors."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros((), dtype=torch.float64))
        self.register_buffer("tails", torch.zeros(2, dtype=torch.float64))

    def fit(self, training: Batches, validation: Batches) -> None:
        """Fit the shift on the training rows, and the tails on the validation rows.

        The mean of a long tail needs many rows, and an interval needs rows that are unseen.
        """
        errors, deviations = _errors_and_deviations(training)
        shift = errors.sum() / deviations.sum()
        errors, deviations = _errors_and_deviations(validation)
        tails = np.quantile(errors / deviations - shift, [0.025, 0.975])
        self.shift.copy_(shift)
        self.tails.copy_(torch.from_numpy(tails))

    def forward(self, prediction: Mixture) -> Mixture:
        deviation = prediction.deviation
        means = prediction.means + self.shift.item() * deviation
        ends = [means.mean(0) + _MARGIN * tail * deviation for tail in self.tails.tolist()]
        return replace(prediction, means=means, tails=torch.stack(ends))


def _errors_and_deviations(batches: Batches) -> tuple[Tensor, Tensor]:
    errors, deviations = [], []
    for prediction, targets in batches:
        errors.append(targets - prediction.guess)
        deviations.append(prediction.deviation)
    return torch.cat(errors).cpu().double(), torch.cat(deviations).cpu().double()
