"""How the rates step, in both engines: by a schedule, or on held-out rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Self

from torch import Tensor

from study.config.schema import Settings
from study.dropout.maths import logit_bounds

# A logit may have ten units to travel, and the weights should not wait for it.
_FASTER = 4


def rising_from(steps: int) -> int:
    """An untrained network gains by any noise, and may never learn if its rates follow that."""
    return steps // 20


def annealed_logits(start: Tensor, steps: Sequence[int], total: int) -> Tensor:
    """From rates (..., layers) to their logits after each of these steps, (..., steps, layers)."""
    left = 1 - (start.new_tensor(steps)[:, None] + 1) / total
    return (start.unsqueeze(-2) * left).logit().clamp(min=-1000)


@dataclass(frozen=True)
class HeldoutStep:
    """With `gaussian` noise, samples come in mirrored pairs: i with i + samples / 2.

    Such a pair cancels the gradient's largest error, which would drown it at small rates.
    """

    noise: Literal["gaussian", "relaxed"]
    asked_samples: int
    every: int
    lr: float
    bounds: tuple[float, float]
    """Of the logits."""
    rising_from: int
    """Before this step of the weights, a rate can only fall."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        options, train = settings.heldout, settings.train
        gaussian = options.noise == "gaussian"
        return cls(
            options.noise,
            int(options.samples),
            options.every,
            train.rate_lr * (_FASTER if gaussian else 1),
            logit_bounds(options.low, options.high),
            rising_from(int(train.steps)) if gaussian else 0,
        )

    @property
    def samples(self) -> int:
        """One pair, or two halves of whole pairs."""
        asked = self.asked_samples
        return asked if self.noise == "relaxed" or asked == 2 else 4 * math.ceil(asked / 4)

    @property
    def jackknife(self) -> bool:
        return self.noise == "gaussian" and self.samples > 2

    def loss(self, nll: Callable[[Tensor], Tensor], samples: Tensor) -> Tensor:
        """The NLL of S combined samples is too high by about c / S. The jackknife removes that."""
        if not self.jackknife:
            return nll(samples)
        return 2 * nll(samples) - (nll(samples[0::2]) + nll(samples[1::2])) / 2

    @contextmanager
    def stepping(self, logits: Sequence[Tensor], step: int) -> Iterator[None]:
        """Goes around the optimiser's step."""
        before = [logit.detach().clone() for logit in logits]
        for logit, value in zip(logits, before, strict=True):
            if self.noise == "gaussian" and logit.grad is not None:
                # By the noise's variance, e^logit, the gradient does not fade as the rate does.
                logit.grad = logit.grad * (-value).exp()
        yield
        for logit, value in zip(logits, before, strict=True):
            if step < self.rising_from:
                logit.data.clamp_(max=value)
            logit.data.clamp_(*self.bounds)
