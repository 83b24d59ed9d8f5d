"""What training asks of a network: several members, side by side."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager

from torch import Tensor, nn

from study.dropout.maths import Masks

State = dict[str, Tensor]


class Stack(nn.Module, ABC):
    """Networks of one shape that train together without affecting each other."""

    layers: tuple[str, ...]
    """The names of the layers that have a dropout rate."""

    @abstractmethod
    def forward(self, x: Tensor, masks: Masks) -> Tensor:
        """Map inputs (members, rows, ...) to outputs (members, outputs, rows or pixels)."""

    @abstractmethod
    def rates(self) -> Tensor:
        """The dropout rates, (members, layers)."""

    @abstractmethod
    def kl(self, length_scale: float) -> Tensor:
        """The KL term, (members,)."""

    @abstractmethod
    def weight_parameters(self) -> list[nn.Parameter]: ...

    @abstractmethod
    def logit_parameters(self) -> list[nn.Parameter]: ...

    @abstractmethod
    def clip_gradients(self, max_norm: float) -> None:
        """Limit the norm of each member's own weight gradient."""

    @abstractmethod
    def noise_for(self, purpose: str) -> AbstractContextManager[None]:
        """Draw masks from the start of a named stream, and leave the training stream alone."""

    @abstractmethod
    def snapshot(self, position: int) -> State:
        """A copy of one member's state."""

    @abstractmethod
    def restore(self, snapshots: Sequence[State]) -> None:
        """Load one snapshot per member."""

    def keep(self, positions: Sequence[int]) -> None:
        """Drop all other members. A stack of one stops instead, so it needs no such method."""
        raise NotImplementedError
