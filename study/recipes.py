"""Plain descriptions of what to train. Methods write them and the training layer follows them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

Learning = Literal["off", "fixed", "elbo", "heldout"]
"""No dropout; constant rates; rates learned by the paper's objective; or from validation rows."""

Pruner = Callable[[int, float], bool]
"""Is told a step and its validation NLL, and answers whether to stop."""


class Rates(Protocol):
    """A plain description from which the machine that trains derives the starting rates."""

    def start(self, layers: Sequence[str]) -> tuple[list[float], Pruner | None]: ...


@dataclass(frozen=True)
class Given:
    """One rate for all layers, or one for each."""

    rates: tuple[float, ...]

    def start(self, layers: Sequence[str]) -> tuple[list[float], None]:
        return list(self.rates) * (len(layers) // len(self.rates)), None


@dataclass(frozen=True)
class Training:
    """One model to train and score."""

    seed: int
    learning: Learning
    rates: Rates
    networks: int = 1
    """More than one makes an ensemble."""
    refit_steps: tuple[int, ...] | None = None
    """Train on the validation rows too, and stop each network at its step."""
    trial: int | None = None
    """Its number, if it is a trial of a search."""
    to_beat: float | None = None
    """Skip the test unless the validation NLL is below this, as the model cannot be chosen."""
