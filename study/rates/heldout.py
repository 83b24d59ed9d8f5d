"""The arithmetic of one held-out step, which `RateOptimizer` and the stack engine share."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from study.rates.batches import map_tensors
from study.rates.prior import RatePrior


@dataclass(frozen=True)
class HeldoutStep:
    """The settings and the arithmetic of one step of the logits on a validation batch.

    Gaussian noise stands in for the masks, and sample i is paired with sample i + samples / 2,
    whose noise is its negative. Such antithetic pairs cancel the gradient's largest error, which
    would swamp it at small rates.
    """

    asked_samples: int
    """The number of samples that the user asked for, which `samples` rounds up."""
    every: int
    """The number of weight steps per held-out step."""
    bounds: tuple[float, float]
    """The lowest and the highest logit."""
    rate_warmup_steps: int
    """The number of first weight steps in which a rate can only fall."""
    prior: RatePrior

    @property
    def samples(self) -> int:
        """The number of samples that are drawn: one pair, or two halves of whole pairs."""
        if self.asked_samples == 2:
            return 2
        return 4 * math.ceil(self.asked_samples / 4)

    @property
    def jackknife(self) -> bool:
        """Whether there are enough samples for `loss` to remove its bias."""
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
        values = [logit.data for logit in logits]
        before = torch._foreach_mul(values, 1.0)  # Copies.
        learning = [logit for logit in logits if logit.grad is not None]
        if learning and self.prior.weight == 0:
            # The gradient by a logit fades as its rate does, and no prior pulls the rate back up.
            # So the gradient by the noise's variance, e^logit, is used, which does not fade.
            variances = torch._foreach_exp([logit.data for logit in learning])
            gradients = [logit.grad for logit in learning if logit.grad is not None]
            torch._foreach_div_(gradients, variances)
        yield
        if step < self.rate_warmup_steps:
            torch._foreach_clamp_max_(values, before)
        torch._foreach_clamp_min_(values, self.bounds[0])
        torch._foreach_clamp_max_(values, self.bounds[1])
