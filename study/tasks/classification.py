"""Classification of rows. The outputs are class logits."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import nll_loss

from study.core.records import Reliability, Scores
from study.tasks.base import Scorer, Task
from study.tasks.retention import Retention

BINS = 10


@dataclass(frozen=True)
class Categorical:
    """The samples' mean probabilities, (members, classes, points)."""

    probabilities: Tensor
    log_bound: Tensor
    """A lower bound on their logarithms, which stands in where a probability has underflowed."""
    aleatoric: Tensor
    """The samples' mean entropy."""
    void: int

    @cached_property
    def guess(self) -> Tensor:
        return self.probabilities.max(1).indices

    @cached_property
    def log_probabilities(self) -> Tensor:
        return torch.maximum(self.probabilities.log(), self.log_bound)

    @cached_property
    def entropy(self) -> Tensor:
        return _entropy(self.probabilities, self.log_probabilities)

    @property
    def epistemic(self) -> Tensor:
        """The mutual information between the class and the masks."""
        return (self.entropy - self.aleatoric).clamp(min=0)

    def nll(self, targets: Tensor) -> Tensor:
        return nll_loss(self.log_probabilities, targets, ignore_index=self.void, reduction="none")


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
        labelled = (targets[0] != prediction.void).nonzero()[:, 0]

        def own(values: Tensor) -> Tensor:
            return values[0].index_select(-1, labelled).cpu()

        probabilities, truth, guess = map(
            own, (prediction.probabilities, targets, prediction.guess)
        )
        of_truth, confidence = probabilities.gather(0, torch.stack([truth, guess]))
        pointwise = {
            "nll": own(prediction.nll(targets)),
            "brier": (probabilities * probabilities).sum(0) - 2 * of_truth + 1,
            "epistemic": own(prediction.epistemic),
            "aleatoric": own(prediction.aleatoric),
        }
        for name, values in pointwise.items():
            self.sums[name] += values.double().sum().item()
        cells = truth * len(self.confusion) + guess
        self.confusion += cells.bincount(minlength=self.confusion.numel()).view_as(self.confusion)
        self.every_class.update(probabilities.flatten(), of_truth)
        self.top_class.update(confidence, confidence[guess == truth])
        self.retention.update(own(prediction.entropy), guess != truth)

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


class RowScorer(ClassificationScorer):
    """Adds the AUROC, which needs every row's probabilities. Pixels would be too many."""

    def __init__(self, classes: int) -> None:
        super().__init__(classes)
        self.rows: list[tuple[Tensor, Tensor]] = []

    def update(self, prediction: Categorical, targets: Tensor) -> None:
        super().update(prediction, targets)
        self.rows.append((prediction.probabilities[0].cpu(), targets[0].cpu()))

    def compute(self) -> Scores:
        """Each class against the rest, averaged over those that occur."""
        probabilities, truth = (torch.cat(part, -1) for part in zip(*self.rows, strict=True))
        present = truth.unique().tolist()
        areas = [auroc(probabilities[c, truth != c], probabilities[c, truth == c]) for c in present]
        scores = super().compute()
        scores.metrics["auroc"] = sum(areas) / len(areas)
        return scores


class Classification(Task[Categorical]):
    void = -1
    """The label that is ignored. No row has it."""

    def __init__(self, classes: int) -> None:
        self.classes = classes

    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._mean_nll(outputs.log_softmax(1), targets)

    def heldout_nll(self, samples: Tensor, targets: Tensor) -> Tensor:
        log_mean = samples.log_softmax(2).logsumexp(0) - math.log(len(samples))
        return self._mean_nll(log_mean, targets)

    def combine(self, samples: Iterable[Tensor]) -> Categorical:
        """Takes the samples one at a time, so memory does not grow with their number."""
        stream = ((outputs.softmax(1), outputs.log_softmax(1)) for outputs in samples)
        total, log_largest = next(stream)
        entropy, count = _entropy(total, log_largest), 1
        for probabilities, logarithms in stream:
            total += probabilities
            entropy += _entropy(probabilities, logarithms)
            torch.maximum(log_largest, logarithms, out=log_largest)
            count += 1
        log_bound = log_largest.sub_(math.log(count))
        return Categorical(total.div_(count), log_bound, entropy.div_(count), self.void)

    def scorer(self, target_scale: float) -> ClassificationScorer:
        return RowScorer(self.classes)

    def _mean_nll(self, log_probabilities: Tensor, targets: Tensor) -> Tensor:
        pointwise = nll_loss(log_probabilities, targets, ignore_index=self.void, reduction="none")
        return pointwise.sum(1) / self.labelled(targets).clamp(min=1)


def auroc(negatives: Tensor, positives: Tensor) -> float:
    """The chance that a positive scores above a negative. A tie counts half, as does no pair."""
    ordered, pairs = negatives.flatten().sort().values, negatives.numel() * positives.numel()
    below, not_above = (torch.searchsorted(ordered, positives, right=r) for r in (False, True))
    return int((below + not_above).sum()) / (2 * pairs) if pairs else 0.5


def _entropy(probabilities: Tensor, logarithms: Tensor) -> Tensor:
    # Clamped, so that an impossible class adds 0 and not 0 * infinity.
    return -logarithms.clamp(min=-1000).mul_(probabilities).sum(1)


def _bin(probabilities: Tensor) -> Tensor:
    return (probabilities * BINS).nan_to_num().clamp(0, BINS - 1).to(torch.uint8)
