"""The base classes of metrics, which are computed batch by batch so that memory stays small."""

from abc import ABC, abstractmethod
from pkgutil import resolve_name
from typing import Any, Generic

import torch
from torch import Tensor

from study.likelihoods.base import P
from study.metrics import METRICS


class Scorer(ABC, Generic[P]):
    """The base class of a metric, which is computed from batches of labelled rows or pixels.

    A subclass implements `update` and `compute`, and is named by a `Metric` in
    `study.metrics.METRICS`. For a metric that is a mean over the points, subclass `Mean`.

    Args:
        classes: The number of classes, which is 0 for a regression.
        scale: One unit of a regression's standardised targets, in the target's own units.

    Example:
        >>> from study.likelihoods.gaussian import Mixture
        >>> class LargestError(Scorer):
        ...     largest = 0.0
        ...     def update(self, prediction, targets):
        ...         error = (prediction.guess - targets).abs().max().item()
        ...         self.largest = max(self.largest, error)
        ...     def compute(self):
        ...         return self.largest * self.scale
        >>> scorer = LargestError(classes=0, scale=10.0)
        >>> scorer.update(Mixture(torch.zeros(1, 2), torch.ones(1, 2)), torch.tensor([1.0, -2.0]))
        >>> scorer.compute()
        20.0
    """

    def __init__(self, classes: int, scale: float) -> None:
        self.classes, self.scale = classes, scale

    @abstractmethod
    def update(self, prediction: P, targets: Tensor) -> None:
        """Take in one batch. For classes, its tensors may be on a GPU.

        Args:
            prediction: A `Mixture` with means (samples, points) for a regression, and otherwise
                `Probabilities` with probabilities (points, classes).
            targets: The standardised numbers or the class indices, (points,).
        """

    @abstractmethod
    def compute(self) -> float | None:
        """Return the metric over all batches so far, or None if these points do not define it."""

    def curves(self) -> dict[str, Any]:
        """Return any further fields of `Scores` that were gathered on the way, by name."""
        return {}


class Mean(Scorer[P]):
    """The base class of a metric that is a mean over the points. A subclass implements `pointwise`.

    Example:
        >>> from study.likelihoods.gaussian import Mixture
        >>> class Mae(Mean):
        ...     def pointwise(self, prediction, targets):
        ...         return (prediction.guess - targets).abs() * self.scale
        >>> scorer = Mae(classes=0, scale=10.0)
        >>> scorer.update(Mixture(torch.zeros(1, 2), torch.ones(1, 2)), torch.tensor([1.0, -2.0]))
        >>> scorer.compute()
        15.0
    """

    total: Tensor | float = 0.0
    """The sum so far. It stays on the points' device, so that no batch waits for a GPU."""
    count = 0

    @abstractmethod
    def pointwise(self, prediction: P, targets: Tensor) -> Tensor:
        """Return the value of each point, (points,). The arguments are those of `update`."""

    def update(self, prediction: P, targets: Tensor) -> None:
        self.total = self.total + self.pointwise(prediction, targets).sum(dtype=torch.float64)
        self.count += len(targets)

    def compute(self) -> float:
        return float(self.total) / self.count


def scorer_for(metric: str, classes: int, scale: float) -> Scorer[Any]:
    """Return a new scorer for the metric of this name. The other arguments are `Scorer`'s."""
    scorer: Scorer[Any] = resolve_name(f"study.metrics.{METRICS[metric].scorer}")(classes, scale)
    return scorer
