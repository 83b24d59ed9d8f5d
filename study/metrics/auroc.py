"""The area under the ROC curve. It needs every row's probabilities, so it is not for pixels."""

import torch
from torch import Tensor

from study.likelihoods.categorical import Probabilities
from study.metrics.scorer import Scorer


class Auroc(Scorer[Probabilities]):
    """The mean one-against-the-rest AUROC over the classes that occur, if there are several."""

    def __init__(self, classes: int, scale: float) -> None:
        self.batches: list[tuple[Tensor, Tensor]] = []

    def update(self, prediction: Probabilities, targets: Tensor) -> None:
        self.batches.append((prediction.probabilities, targets))

    def compute(self) -> float | None:
        scores, truth = map(torch.cat, zip(*self.batches, strict=True))
        present = truth.unique().tolist()
        areas = [auroc(scores[truth != c, c], scores[truth == c, c]) for c in present]
        return sum(areas) / len(areas) if len(present) > 1 else None


def auroc(negatives: Tensor, positives: Tensor) -> float:
    """Return the chance that a positive scores above a negative, with ties counted as half.

    Without any negatives or positives, it is 0.5.
    """
    ordered, pairs = negatives.flatten().sort().values, negatives.numel() * positives.numel()
    below, not_above = (torch.searchsorted(ordered, positives, right=r) for r in (False, True))
    return int((below + not_above).sum()) / (2 * pairs) if pairs else 0.5
