"""Classification of rows. The outputs are class logits."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from study.outcomes import Reliability, Scores
from study.tasks.base import Scorer, Task
from study.tasks.retention import Retention

BINS = 10


@dataclass(frozen=True)
class Categorical:
    """The samples' mean probabilities (members, classes, points), as logarithms."""

    log_probabilities: Tensor
    aleatoric: Tensor
    """The samples' mean entropy."""

    @cached_property
    def entropy(self) -> Tensor:
        return _entropy(self.log_probabilities)

    @property
    def epistemic(self) -> Tensor:
        """The mutual information between the class and the masks."""
        return (self.entropy - self.aleatoric).clamp(min=0)

    def nll(self, targets: Tensor) -> Tensor:
        return _pointwise_nll(self.log_probabilities, targets)


class ReliabilityBins:
    """Per bin of predicted probability: how many, their sum, and how many came true."""

    def __init__(self) -> None:
        self.counts = torch.zeros(BINS, dtype=torch.int64)
        self.hits = torch.zeros(BINS, dtype=torch.int64)
        self.sums = torch.zeros(BINS, dtype=torch.float64)

    def update(self, probabilities: Tensor, of_true_events: Tensor) -> None:
        bins = _bin(probabilities)
        self.counts += bins.bincount(minlength=BINS)
        self.sums += bins.bincount(probabilities.double(), minlength=BINS)
        self.hits += _bin(of_true_events).bincount(minlength=BINS)

    def curve(self) -> Reliability:
        counts = self.counts.clamp(min=1).double()
        return Reliability(
            expected=(self.sums / counts).tolist(),
            observed=(self.hits / counts).tolist(),
            counts=self.counts.tolist(),
        )


class ClassificationScorer(Scorer[Categorical]):
    def __init__(self, classes: int) -> None:
        self.confusion = torch.zeros(classes, classes, dtype=torch.int64)
        self.sums: defaultdict[str, float] = defaultdict(float)
        self.every_class = ReliabilityBins()
        self.top_class = ReliabilityBins()
        self.retention = Retention()

    def update(self, prediction: Categorical, targets: Tensor) -> None:
        probabilities = prediction.log_probabilities[0].exp().cpu()
        truth = targets[0].cpu()
        of_truth = probabilities.gather(0, truth[None])[0]
        confidence, guess = probabilities.max(0)
        pointwise = {
            "nll": prediction.nll(targets),
            "brier": probabilities.square().sum(0) - 2 * of_truth + 1,
            "epistemic": prediction.epistemic,
            "aleatoric": prediction.aleatoric,
        }
        for name, values in pointwise.items():
            self.sums[name] += values.cpu().double().sum().item()
        cells = truth * len(self.confusion) + guess
        self.confusion += cells.bincount(minlength=self.confusion.numel()).view_as(self.confusion)
        self.every_class.update(probabilities.flatten(), of_truth)
        self.top_class.update(confidence, confidence[guess == truth])
        self.retention.update(prediction.entropy[0].cpu(), guess != truth)

    def compute(self) -> Scores:
        points = int(self.confusion.sum())
        reliability = self.every_class.curve()
        metrics = {
            "accuracy": int(self.confusion.trace()) / points,
            **{name: total / points for name, total in self.sums.items()},
            "ece": (self.top_class.sums - self.top_class.hits).abs().sum().item() / points,
            "calibration_rmse": reliability.rmse,
        }
        retention = self.retention.mean_errors()
        return Scores(metrics=metrics, reliability=reliability, retention=retention)


class Classification(Task[Categorical]):
    def __init__(self, classes: int) -> None:
        self.classes = classes

    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._mean_nll(outputs.log_softmax(1), targets)

    def heldout_nll(self, samples: Tensor, targets: Tensor) -> Tensor:
        log_mean = samples.log_softmax(2).logsumexp(0) - math.log(len(samples))
        return self._mean_nll(log_mean, targets)

    def combine(self, samples: Iterable[Tensor]) -> Categorical:
        """Takes the samples one at a time, so memory does not grow with their number."""
        stream = (outputs.log_softmax(1) for outputs in samples)
        log_total = next(stream)
        entropy, count = _entropy(log_total), 1
        for log_probabilities in stream:
            log_total = log_total.logaddexp(log_probabilities)
            entropy += _entropy(log_probabilities)
            count += 1
        return Categorical(log_total - math.log(count), entropy / count)

    def scorer(self, target_scale: float) -> ClassificationScorer:
        return ClassificationScorer(self.classes)

    def _mean_nll(self, log_probabilities: Tensor, targets: Tensor) -> Tensor:
        total = _pointwise_nll(log_probabilities, targets).sum(1)
        return total / self.labelled(targets).clamp(min=1)


def _pointwise_nll(log_probabilities: Tensor, targets: Tensor) -> Tensor:
    return torch.nn.functional.nll_loss(log_probabilities, targets, reduction="none")


def _entropy(log_probabilities: Tensor) -> Tensor:
    # Clamped, so that an impossible class adds 0 and not 0 * infinity.
    return -(log_probabilities.exp() * log_probabilities.clamp(min=-1000)).sum(1)


def _bin(probabilities: Tensor) -> Tensor:
    return (probabilities * BINS).nan_to_num().clamp(0, BINS - 1).to(torch.uint8)
