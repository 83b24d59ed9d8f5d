"""Error against retained share, when the least certain predictions are dropped first."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from study.core.records import RETAINED_SHARES
from study.likelihoods.base import Prediction
from study.metrics.counting import added, count_by_bin

# Uncertainties (entropies, standardised variances) are ranked in bins of 1% over this range.
_LOWEST_LOG, _HIGHEST_LOG, _BINS = -20.0, 10.0, 3000


class Retention:
    """The retention curve, from a histogram of uncertainties so that memory stays constant."""

    def __init__(self, classes: int, scale: float) -> None:
        self.classes, self.scale = classes, scale
        self.counts = torch.zeros(_BINS, dtype=torch.int64)
        self.errors = torch.zeros(_BINS, dtype=torch.float64)

    def update(self, prediction: Prediction, targets: Tensor) -> None:
        uncertainty, guess = prediction.aleatoric + prediction.epistemic, prediction.guess
        error = guess != targets if self.classes else (guess - targets).square()
        position = (uncertainty.log() - _LOWEST_LOG) / (_HIGHEST_LOG - _LOWEST_LOG)
        bins = (position * _BINS).nan_to_num().clamp(0, _BINS - 1).long()
        self.counts = added(self.counts, count_by_bin(bins, _BINS))
        self.errors = added(self.errors, count_by_bin(bins, _BINS, error))

    def curves(self) -> dict[str, Any]:
        """Return the error rate or RMSE of the most certain points, by `RETAINED_SHARES`."""
        filled = self.counts > 0
        counts = np.cumsum([0, *self.counts[filled].tolist()])
        errors = np.cumsum([0, *self.errors[filled].tolist()])
        retained = np.array(RETAINED_SHARES) * counts[-1]
        means = np.interp(retained, counts, errors) / retained
        return {"retention": (means if self.classes else self.scale * np.sqrt(means)).tolist()}
