"""The prior of the held-out rule, which decides the rates where the validation loss is flat."""

from dataclasses import dataclass

from torch import Tensor

USUAL_RATE = 0.2
"""The centre of the prior, unless a pretrained model has a rate of its own."""
WEIGHT = 0.025
"""The default strength of the pull towards that centre."""
SHRINKAGE = 0.008
"""The default strength of the pull towards one shared rate."""
PRETRAINED_FACTOR = 40.0
"""The factor by which a pretrained model's own rate pulls more strongly than the usual one.

Fine-tuning is short, and its new head is underconfident for most of it. A weak prior would let the
rates fall in that time, and leave too few steps for them to return.
"""


@dataclass(frozen=True)
class RatePrior:
    """A penalty on the rates, in nats, which is added to the mean held-out NLL.

    With c for the centre of a rate p, and d = logit(p) - logit(c), it is the mean over the rates of

        weight * KL(Bernoulli(c) || Bernoulli(p))  +  shrinkage / 2 * (d - mean of d)^2

    The first term keeps a rate near the size at which it begins to matter, so that it has not far
    to climb once the network overfits. In the second, the mean of d is the shared rate, and a
    layer departs from it only as far as that pays.
    """

    weight: float = WEIGHT
    shrinkage: float = SHRINKAGE

    def gradient(self, logits: Tensor, own_rates: Tensor) -> Tensor:
        """Return the penalty's gradient by each logit.

        Args:
            logits: The logits, of shape (..., rates). One network's lie along the last axis.
            own_rates: The rate that the model was pretrained with for each logit, or 0.
        """
        is_pretrained = own_rates > 0
        centres = own_rates.where(is_pretrained, USUAL_RATE)
        pull = self.weight * (logits.sigmoid() - centres)
        pull = (PRETRAINED_FACTOR * pull).where(is_pretrained, pull)

        distances = logits - centres.logit(eps=1e-6)
        offsets = distances - distances.mean(-1, keepdim=True)
        return (pull + self.shrinkage * offsets) / logits.shape[-1]
