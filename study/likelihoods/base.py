"""The interfaces of a likelihood and of its predictions.

Shapes are torch's: outputs are (rows, outputs, ...), and targets (rows, ...). A "point" is one
target: a row, a pixel or a token. A stack of networks has these shapes too, with its members as the
rows and its batch as the last axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

from torch import Tensor


class Prediction(Protocol):
    """A predictive distribution. Each of these tensors has the targets' shape."""

    @property
    def guess(self) -> Tensor:
        """The mean, or the most probable class."""

    @property
    def aleatoric(self) -> Tensor:
        """The uncertainty that is due to noise in the data, as a variance or an entropy in nats."""

    @property
    def epistemic(self) -> Tensor:
        """The uncertainty that is due to disagreement between the samples, in the same unit."""

    def nll(self, targets: Tensor) -> Tensor:
        """Return each target's negative log-likelihood, which is 0 where a point has no label."""

    def points(self, targets: Tensor) -> tuple[Self, Tensor]:
        """Return the prediction and the targets for only the labelled points, as one flat batch."""


P = TypeVar("P", bound=Prediction)


@dataclass(frozen=True)
class Likelihood(ABC, Generic[P]):
    """A model of the targets given a network's outputs, which sets the loss and the prediction.

    A subclass implements `nll`, `combined_nll` and `combine`, and is entered in
    `study.likelihoods.LIKELIHOODS`. `Gaussian` is a short one.
    """

    void: int | None = None
    """The label of points that do not count."""

    @abstractmethod
    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each point's NLL under one sample of the outputs, (rows, outputs, ...)."""

    @abstractmethod
    def combined_nll(self, samples: Tensor, targets: Tensor) -> Tensor:
        """Return each point's NLL under (samples, rows, outputs, ...) together, with gradients."""

    @abstractmethod
    def combine(self, samples: Iterable[Tensor]) -> P:
        """Return the predictive distribution of these samples, each (rows, outputs, ...)."""

    def labelled(self, targets: Tensor) -> Tensor | int:
        """Return the number of points that have a label."""
        return targets.numel() if self.void is None else (targets != self.void).sum()

    def mean(self, pointwise: Tensor, targets: Tensor) -> Tensor:
        """Return the mean of a value over the labelled points, or 0 if there are none."""
        if self.void is None:
            return pointwise.mean()
        return pointwise.sum() / (targets != self.void).sum().clamp(min=1)
