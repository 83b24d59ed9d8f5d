"""How often what was given a probability came true."""

from typing import Any

import torch
from torch import Tensor

from study.core.records import Reliability
from study.likelihoods.categorical import Probabilities
from study.likelihoods.gaussian import Mixture
from study.metrics.scorer import Mean, Scorer

BINS = 10
NOMINAL_COVERAGES = torch.arange(1, 20, dtype=torch.float64) / 20


class Bins:
    """Per bin of predicted probability: how many, their sum, and how many came true."""

    def __init__(self, size: int = BINS) -> None:
        self.counts, self.hits = torch.zeros(2, size, dtype=torch.int64)
        self.sums = torch.zeros(size, dtype=torch.float64)

    def add(self, probabilities: Tensor, of_true_events: Tensor) -> None:
        bins = _bin(probabilities)
        self.counts += bins.bincount(minlength=BINS)
        self.sums += bins.bincount(probabilities.double(), minlength=BINS)
        self.hits += _bin(of_true_events).bincount(minlength=BINS)

    def curve(self) -> Reliability:
        counts = self.counts.clamp(min=1).double()
        expected, observed = ((part / counts).tolist() for part in (self.sums, self.hits))
        return Reliability(expected=expected, observed=observed, counts=self.counts.tolist())


class Coverage(Mean[Mixture | Probabilities]):
    def pointwise(self, prediction: Mixture | Probabilities, targets: Tensor) -> Tensor:
        if isinstance(prediction, Probabilities):
            return prediction.covers(targets)
        if prediction.bound is not None:
            return prediction.nonconformity(targets) <= prediction.bound
        if prediction.tails is not None:
            low, high = prediction.interval
            return (low <= targets) & (targets <= high)
        return _narrowest_interval(prediction, targets) <= NOMINAL_COVERAGES[-1]


class Width(Mean[Mixture]):
    def pointwise(self, prediction: Mixture, targets: Tensor) -> Tensor:
        low, high = prediction.interval
        return (high - low).double() * self.scale


class SetSize(Mean[Probabilities]):
    def pointwise(self, prediction: Probabilities, targets: Tensor) -> Tensor:
        return prediction.members.sum(1)


class Ece(Scorer[Probabilities]):
    def __init__(self, classes: int, scale: float) -> None:
        self.bins = Bins()

    def update(self, prediction: Probabilities, targets: Tensor) -> None:
        confidence = prediction.probabilities.amax(1)
        self.bins.add(confidence, confidence[prediction.guess == targets])

    def compute(self) -> float:
        return float((self.bins.sums - self.bins.hits).abs().sum() / self.bins.counts.sum())


class Gap(Scorer[Mixture | Probabilities]):
    """Of the reliability curve: over every class's probability, or over central intervals."""

    def __init__(self, classes: int, scale: float) -> None:
        self.bins = Bins(BINS if classes else len(NOMINAL_COVERAGES))

    def update(self, prediction: Mixture | Probabilities, targets: Tensor) -> None:
        if isinstance(prediction, Probabilities):
            self.bins.add(prediction.probabilities.T.flatten(), prediction.of(targets))
            return
        covered = _narrowest_interval(prediction, targets)[:, None] <= NOMINAL_COVERAGES
        self.bins.counts += len(targets)
        self.bins.sums += len(targets) * NOMINAL_COVERAGES
        self.bins.hits += covered.sum(0)

    def compute(self) -> float:
        return self.bins.curve().rmse

    def curves(self) -> dict[str, Any]:
        return {"reliability": self.bins.curve()}


def _narrowest_interval(prediction: Mixture, targets: Tensor) -> Tensor:
    """The nominal coverage of the narrowest central interval that holds the target."""
    return (2 * prediction.cdf(targets) - 1).abs().double()


def _bin(probabilities: Tensor) -> Tensor:
    return (probabilities * BINS).nan_to_num().clamp(0, BINS - 1).to(torch.uint8)
