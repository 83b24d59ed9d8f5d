"""The likelihood for classes of rows, pixels or tokens. The network's outputs are logits."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import torch
from torch import Tensor
from torch.nn.functional import nll_loss

from datamodules.core.transfer import sent
from study.likelihoods.base import Likelihood

_LOG2_E = math.log2(math.e)
_STRIP_VALUES = 70_000
_LEAST_LOGARITHM = -1000
"""A floor on logarithms, so that an impossible class adds 0 to an entropy, and not NaN."""


@dataclass(frozen=True)
class Probabilities:
    """A prediction of classes: the mean of the probabilities of several samples.

    Example:
        >>> logits = torch.tensor([[2.0, 0.0], [0.0, 1.0]])  # (rows, classes)
        >>> prediction = Categorical().combine([logits, 2 * logits])
        >>> prediction.guess
        tensor([0, 1])
    """

    probabilities: Tensor
    """The samples' mean, (rows, classes, ...)."""
    log_bound: Tensor
    """A lower bound on their logarithms, which stands in where a probability has underflowed."""
    aleatoric: Tensor
    """The samples' mean entropy."""
    void: int | None = None
    """The label of points that do not count."""
    bound: float | None = None
    """The largest nonconformity of a class in the conformal set, if one was fitted."""
    chosen: Tensor | None = None
    """The likeliest class from before a temperature, whose rounding can make two classes tie."""

    @cached_property
    def guess(self) -> Tensor:
        """The most probable class of each point."""
        if self.chosen is not None:
            return self.chosen
        # This is argmax, which on a CPU takes four times as long across a first axis.
        classes, likeliest = self.probabilities.shape[1], self.confidence.unsqueeze(1)
        countdown = torch.arange(classes, 0, -1, dtype=torch.float32, device=likeliest.device)
        is_likeliest = self.probabilities.clone().eq_(likeliest).float()
        ranks = is_likeliest.mul_(countdown.view(-1, *[1] * (likeliest.ndim - 2))).amax(1)
        return (classes - ranks.long()) % classes  # A NaN equals nothing, and gets the first class.

    @cached_property
    def confidence(self) -> Tensor:
        """The probability of the likeliest class."""
        return self.probabilities.amax(1)

    @cached_property
    def log_probabilities(self) -> Tensor:
        return torch.maximum(self.probabilities.log(), self.log_bound)

    @cached_property
    def entropy(self) -> Tensor:
        """The entropy of the mean probabilities in nats, which is the total uncertainty."""
        return entropy(self.probabilities, self.log_probabilities)

    @cached_property
    def epistemic(self) -> Tensor:
        """The mutual information between the class and the masks."""
        return (self.entropy - self.aleatoric).clamp(min=0)

    @property
    def members(self) -> Tensor:
        """Whether each class is in a row's 95% set, (rows, classes).

        That is the conformal set if one was fitted, and else the likeliest classes up to 95%.
        """
        if self.bound is not None:
            return -self.log_probabilities <= self.bound
        ordered = self.probabilities.sort(1, descending=True).values
        last = (ordered.cumsum(1) < 0.95).sum(1, keepdim=True).clamp(max=ordered.shape[1] - 1)
        return self.probabilities >= ordered.gather(1, last)

    def covers(self, targets: Tensor) -> Tensor:
        """Return whether each target is among `members`, without the sort that those need."""
        if self.bound is not None:
            return self.nonconformity(targets) <= self.bound
        is_likelier = self.probabilities.clone().gt_(self.of(targets)[:, None])
        return is_likelier.mul_(self.probabilities).sum(1) < 0.95

    def nonconformity(self, targets: Tensor) -> Tensor:
        """Return the score by which conformal prediction ranks targets, which is their NLL."""
        return self.nll(targets)

    def of(self, targets: Tensor) -> Tensor:
        """Return the probability of each target."""
        return _pick(self.probabilities, targets)

    def nll(self, targets: Tensor) -> Tensor:
        """Return each target's negative log-likelihood, which is 0 where a point has no label."""
        is_void = targets == (self.void or -1)
        classes = targets.masked_fill(is_void, 0)
        logarithms = torch.maximum(self.of(classes).log(), _pick(self.log_bound, classes))
        return logarithms.neg().masked_fill(is_void, 0)

    def points(self, targets: Tensor) -> tuple["Probabilities", Tensor]:
        """Return the prediction (points, classes) and the targets (points,) of labelled points.

        Both are on the prediction's device. If the targets come from the CPU, no GPU is waited for.
        """
        device = self.probabilities.device
        labelled = (targets.flatten() != (self.void or -1)).nonzero()[:, 0]
        truth = targets.flatten().index_select(0, labelled)
        if targets.device != device:
            labelled, truth = sent(labelled, device), sent(truth, device)

        def by_class(values: Tensor) -> Tensor:
            # The classes stay first in memory, where sums over them are fast.
            return values.transpose(0, 1).flatten(1).index_select(1, labelled).T

        def listed(values: Tensor) -> Tensor:
            return values.flatten().index_select(0, labelled)

        parts = by_class(self.probabilities), by_class(self.log_bound), listed(self.aleatoric)
        chosen = None if self.chosen is None else listed(self.chosen)
        return Probabilities(*parts, bound=self.bound, chosen=chosen), truth


class Categorical(Likelihood[Probabilities]):
    """The categorical likelihood, which combines samples by averaging their probabilities."""

    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        ignored = self.void or -1
        return nll_loss(outputs.log_softmax(1), targets, ignore_index=ignored, reduction="none")

    def combined_nll(self, samples: Tensor, targets: Tensor) -> Tensor:
        # The target's class is picked first, so that the samples are averaged for it alone.
        count = len(samples)
        nlls = self.nll(samples.flatten(0, 1), torch.cat([targets] * count))
        nlls = torch.unflatten(nlls, 0, (count, -1))
        return math.log(count) - (-nlls).logsumexp(0)

    def combine(self, samples: Iterable[Tensor]) -> Probabilities:
        """Average the samples' probabilities, one at a time so that memory stays constant."""
        stream = iter(samples)
        first, count = next(stream), 0
        total, log_largest = torch.zeros_like(first), torch.full_like(first, -math.inf)
        entropies = torch.zeros_like(first[:, 0])
        sums = list(zip(*(_strips(t, first) for t in (total, entropies, log_largest)), strict=True))
        for logits in chain([first], stream):
            for strip, strip_sums in zip(_strips(logits, first), sums, strict=True):
                _add_sample(strip, *strip_sums)
            count += 1
        log_bound = log_largest.sub_(math.log(count))
        return Probabilities(total.div_(count), log_bound, entropies.div_(count), self.void)


def _strips(values: Tensor, logits: Tensor) -> Sequence[Tensor]:
    """Cut frames into strips whose logits fit a CPU's cache, where each is read many times."""
    if logits.ndim != 4 or logits.device != torch.device("cpu"):
        return [values]
    return torch.split(values, max(1, _STRIP_VALUES // logits[:, :, 0].numel()), dim=-2)


def _add_sample(logits: Tensor, total: Tensor, entropies: Tensor, log_largest: Tensor) -> None:
    """Add to the sums of probabilities and of entropies, and raise the largest logarithms."""
    gaps = logits - logits.amax(1, keepdim=True)
    weights = (gaps * _LOG2_E).exp2_()  # On a CPU this is faster than `exp`, or a softmax.
    sums = weights.sum(1, keepdim=True)
    probabilities, logarithms = weights.div_(sums), gaps.sub_(sums.log_())
    total += probabilities
    torch.maximum(log_largest, logarithms, out=log_largest)
    entropies -= logarithms.clamp_(min=_LEAST_LOGARITHM).mul_(probabilities).sum(1)


def entropy(probabilities: Tensor, logarithms: Tensor) -> Tensor:
    """Return the entropy in nats over axis 1, given probabilities and their logarithms."""
    return -logarithms.clamp(min=_LEAST_LOGARITHM).mul_(probabilities).sum(1)


def _pick(values: Tensor, classes: Tensor) -> Tensor:
    """Return the value of one class at each point, from values (rows, classes, ...)."""
    if values.ndim == 2:  # Listed points have their classes first in memory.
        return values.T.gather(0, classes[None])[0]
    return values.gather(1, classes[:, None])[:, 0]
