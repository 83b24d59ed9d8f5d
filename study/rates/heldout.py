"""The arithmetic of one held-out step, which `RateOptimizer` and the stack engine share."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from study.rates.batches import map_tensors


@dataclass(frozen=True)
class HeldoutStep:
    """How the logits step on a validation batch.

    Gaussian noise stands in for the masks, and sample i is paired with sample i + samples / 2,
    whose noise is its negative. Such a pair cancels the gradient's largest error, which would drown
    it at small rates.
    """

    asked_samples: int
    every: int
    """The number of weight steps per held-out step."""
    bounds: tuple[float, float]
    """The lowest and the highest logit."""
    rate_warmup_steps: int
    """Before this step of the weights, a rate can only fall."""

    @property
    def samples(self) -> int:
        """The number of samples that are drawn: one pair, or two halves of whole pairs."""
        if self.asked_samples == 2:
            return 2
        return 4 * math.ceil(self.asked_samples / 4)

    @property
    def jackknife(self) -> bool:
        return self.samples > 2

    def loss(self, nll: Callable[[Any], Tensor], samples: Any) -> Tensor:
        """Return the NLL of the combined samples, without its bias.

        The NLL of S combined samples is too high by about c / S. The jackknife removes that.
        """
        if not self.jackknife:
            return nll(samples)
        even = map_tensors(lambda tensor: tensor[0::2], samples)
        odd = map_tensors(lambda tensor: tensor[1::2], samples)
        return 2 * nll(samples) - (nll(even) + nll(odd)) / 2

    @contextmanager
    def stepping(self, logits: Sequence[Tensor], step: int) -> Iterator[None]:
        """Rescale the gradients before an optimiser's step, and bound the logits after it."""
        before = [logit.detach().clone() for logit in logits]
        for logit, value in zip(logits, before, strict=True):
            if logit.grad is not None:
                # By the noise's variance, e^logit, the gradient does not fade as the rate does.
                logit.grad = logit.grad * (-value).exp()
        yield
        for logit, value in zip(logits, before, strict=True):
            if step < self.rate_warmup_steps:
                logit.data.clamp_(max=value)
            logit.data.clamp_(*self.bounds)
