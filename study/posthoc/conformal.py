"""Split conformal prediction: sets or intervals that hold the target 95% of the time."""

import math
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn

from study.likelihoods.categorical import Probabilities
from study.likelihoods.gaussian import Mixture


class Conformal(nn.Module):
    """It leaves the distribution as it is, and so every metric but the coverage and its price."""

    bound: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("bound", torch.tensor(math.inf, dtype=torch.float64))

    def fit(self, batches: Iterable[tuple[Mixture | Probabilities, Tensor]]) -> None:
        """A new row's score ranks evenly among these, if the rows are exchangeable."""
        scores = torch.cat([prediction.nonconformity(targets) for prediction, targets in batches])
        if (rank := math.ceil(19 * (len(scores) + 1) / 20)) <= len(scores):
            self.bound.fill_(scores.kthvalue(rank).values)

    def forward(self, prediction: Mixture | Probabilities) -> Mixture | Probabilities:
        return replace(prediction, bound=self.bound.item())
