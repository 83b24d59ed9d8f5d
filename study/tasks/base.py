"""What differs between tasks: the likelihood, the combined prediction and the metrics."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, Protocol, TypeVar

import torch
from torch import Tensor

from study.core.records import Scores


class Prediction(Protocol):
    """The combined prediction of several samples. Every tensor is (members, points)."""

    @property
    def guess(self) -> Tensor:
        """The mean, or the most probable class."""

    @property
    def aleatoric(self) -> Tensor: ...

    @property
    def epistemic(self) -> Tensor: ...

    def nll(self, targets: Tensor) -> Tensor:
        """Point by point, and 0 where a point has no label."""


P = TypeVar("P", bound=Prediction)


class Scorer(ABC, Generic[P]):
    """Test metrics of one model, in a state that does not grow with the data."""

    @abstractmethod
    def update(self, prediction: P, targets: Tensor) -> None:
        """Add a batch. The member axis has length 1."""

    @abstractmethod
    def compute(self) -> Scores: ...


class Task(ABC, Generic[P]):
    """Outputs are (members, outputs, points) and targets are (members, points)."""

    @abstractmethod
    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean NLL of one sample, (members,)."""

    @abstractmethod
    def heldout_nll(self, samples: Tensor, targets: Tensor) -> Tensor:
        """The mean NLL of (samples, members, outputs, points) combined, with gradients."""

    @abstractmethod
    def combine(self, samples: Iterable[Tensor]) -> P: ...

    @abstractmethod
    def scorer(self, target_scale: float) -> Scorer[P]: ...

    def labelled(self, targets: Tensor) -> Tensor:
        """How many points count, (members,)."""
        return torch.full(targets.shape[:1], targets.shape[1], device=targets.device)
