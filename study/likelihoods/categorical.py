"""Classes of rows or of pixels. The outputs are logits."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import nll_loss

from study.likelihoods.base import Likelihood


@dataclass(frozen=True)
class Probabilities:
    probabilities: Tensor
    """The samples' mean, (rows, classes, ...)."""
    log_bound: Tensor
    """A lower bound on its logarithms, which stands in where a probability has underflowed."""
    aleatoric: Tensor
    """The samples' mean entropy."""
    void: int | None = None

    @cached_property
    def guess(self) -> Tensor:
        return self.probabilities.max(1).indices

    @cached_property
    def log_probabilities(self) -> Tensor:
        return torch.maximum(self.probabilities.log(), self.log_bound)

    @cached_property
    def entropy(self) -> Tensor:
        return entropy(self.probabilities, self.log_probabilities)

    @property
    def epistemic(self) -> Tensor:
        """The mutual information between the class and the masks."""
        return (self.entropy - self.aleatoric).clamp(min=0)

    def of(self, targets: Tensor) -> Tensor:
        return self.probabilities.gather(1, targets[:, None])[:, 0]

    def nll(self, targets: Tensor) -> Tensor:
        return _nll(self.log_probabilities, targets, self.void)

    def points(self, targets: Tensor) -> tuple["Probabilities", Tensor]:
        labelled = (targets.flatten() != (self.void or -1)).nonzero()[:, 0]

        def by_class(values: Tensor) -> Tensor:
            """The classes stay first in memory, where sums over them are fast."""
            return values.transpose(0, 1).flatten(1).index_select(1, labelled).cpu().T

        aleatoric, targets = (part.flatten()[labelled].cpu() for part in (self.aleatoric, targets))
        parts = by_class(self.probabilities), by_class(self.log_bound), aleatoric
        return Probabilities(*parts), targets


class Categorical(Likelihood[Probabilities]):
    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return _nll(outputs.log_softmax(1), targets, self.void)

    def combined_nll(self, samples: Tensor, targets: Tensor) -> Tensor:
        log_mean = samples.log_softmax(2).logsumexp(0) - math.log(len(samples))
        return _nll(log_mean, targets, self.void)

    def combine(self, samples: Iterable[Tensor]) -> Probabilities:
        """Takes the samples one at a time, so memory does not grow with their number."""
        stream = ((outputs.softmax(1), outputs.log_softmax(1)) for outputs in samples)
        total, log_largest = next(stream)
        entropies, count = entropy(total, log_largest), 1
        for probabilities, logarithms in stream:
            total += probabilities
            entropies += entropy(probabilities, logarithms)
            torch.maximum(log_largest, logarithms, out=log_largest)
            count += 1
        log_bound = log_largest.sub_(math.log(count))
        return Probabilities(total.div_(count), log_bound, entropies.div_(count), self.void)


def entropy(probabilities: Tensor, logarithms: Tensor) -> Tensor:
    # Clamped, so that an impossible class adds 0 and not 0 * infinity.
    return -logarithms.clamp(min=-1000).mul_(probabilities).sum(1)


def _nll(log_probabilities: Tensor, targets: Tensor, void: int | None) -> Tensor:
    return nll_loss(log_probabilities, targets, ignore_index=void or -1, reduction="none")
