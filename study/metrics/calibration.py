"""The metrics of calibration: whether events happen as often as their probabilities say."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from study.core.records import Reliability
from study.likelihoods.categorical import Probabilities
from study.likelihoods.gaussian import Mixture
from study.metrics.counting import added, count_by_bin
from study.metrics.scorer import Mean, Scorer

BINS = 10
NOMINAL_COVERAGES = torch.arange(1, 20, dtype=torch.float64) / 20


class Bins:
    """A histogram of predicted probabilities: each bin's count, sum, and events that came true."""

    def __init__(self, size: int = BINS) -> None:
        self.counts, self.hits = torch.zeros(2, size, dtype=torch.int64)
        self.sums = torch.zeros(size, dtype=torch.float64)

    def add(
        self, probabilities: Tensor, of_events: Tensor, came_true: Tensor | None = None
    ) -> None:
        """Add a batch to the histogram.

        Args:
            probabilities: All predicted probabilities, (values,).
            of_events: Those among them whose events may have come true, (points,).
            came_true: Which of those did, (points,). By default all did.
        """
        counts, sums = _counts_and_sums(probabilities)
        hits = count_by_bin(_bin(of_events), BINS, came_true).long()
        self.counts, self.sums = added(self.counts, counts), added(self.sums, sums)
        self.hits = added(self.hits, hits)

    def curve(self) -> Reliability:
        counts = self.counts.clamp(min=1).double()
        expected, observed = ((part / counts).tolist() for part in (self.sums, self.hits))
        return Reliability(expected=expected, observed=observed, counts=self.counts.tolist())


class Coverage(Mean[Mixture | Probabilities]):
    """The share of the targets that lie in their 95% set or interval."""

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
    """The mean width of the 95% interval, in the target's units."""

    def pointwise(self, prediction: Mixture, targets: Tensor) -> Tensor:
        low, high = prediction.interval
        return (high - low).double() * self.scale


class SetSize(Mean[Probabilities]):
    """The mean number of classes in the 95% set."""

    def pointwise(self, prediction: Probabilities, targets: Tensor) -> Tensor:
        return prediction.members.sum(1)


class Ece(Scorer[Probabilities]):
    """The expected calibration error of the most probable class, over bins of equal width."""

    def __init__(self, classes: int, scale: float) -> None:
        self.bins = Bins()

    def update(self, prediction: Probabilities, targets: Tensor) -> None:
        self.bins.add(prediction.confidence, prediction.confidence, prediction.guess == targets)

    def compute(self) -> float:
        return float((self.bins.sums - self.bins.hits).abs().sum() / self.bins.counts.sum())


class CalibrationRmse(Scorer[Mixture | Probabilities]):
    """The RMSE of the reliability curve, over every class's probability or central intervals."""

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
    """Return the nominal coverage of the narrowest central interval that holds each target."""
    return (2 * prediction.cdf(targets) - 1).abs().double()


def _counts_and_sums(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Return the number of probabilities in each bin, and their sum."""
    if probabilities.device != torch.device("cpu"):
        bins = _bin(probabilities)
        return count_by_bin(bins, BINS), count_by_bin(bins, BINS, probabilities)
    # Most classes are unlikely, so it is faster to bin the others and give the first bin the rest.
    values = probabilities.numpy()
    likely = torch.from_numpy(values.take(np.flatnonzero(values >= 0.5 / BINS)))
    bins = _bin(likely)
    counts, sums = count_by_bin(bins, BINS), count_by_bin(bins, BINS, likely).double()
    counts[0] += len(probabilities) - len(likely)
    sums[0] = values.sum(dtype=np.float64) - sums[1:].sum() if counts[0] else 0.0
    return counts, sums


def _bin(probabilities: Tensor) -> Tensor:
    return (probabilities * BINS).nan_to_num().clamp(0, BINS - 1).to(torch.uint8)
