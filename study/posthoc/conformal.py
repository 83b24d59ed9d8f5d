"""Split conformal prediction: sets or intervals that hold the target 95% of the time."""

import math
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn

from study.likelihoods.categorical import Probabilities
from study.likelihoods.gaussian import Mixture


class Conformal(nn.Module):
    """A post-hoc step that sets a prediction's 95% set or interval, and leaves its distribution."""

    bound: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("bound", torch.tensor(math.inf, dtype=torch.float64))

    def fit(self, batches: Iterable[tuple[Mixture | Probabilities, Tensor]]) -> None:
        """Set the bound to the 95% quantile of the nonconformity scores, corrected for their count.

        A new row's score ranks uniformly among these if the rows are exchangeable. With too few
        rows for that quantile, the bound stays infinite.
        """
        scores = torch.cat([prediction.nonconformity(targets) for prediction, targets in batches])
        if (rank := math.ceil(19 * (len(scores) + 1) / 20)) <= len(scores):
            self.bound.fill_(scores.kthvalue(rank).values)

    def forward(self, prediction: Mixture | Probabilities) -> Mixture | Probabilities:
        return replace(prediction, bound=self.bound.item())
