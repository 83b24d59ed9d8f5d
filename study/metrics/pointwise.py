"""The metrics that are means over points."""

import math

from torch import Tensor

from study.likelihoods.base import Prediction
from study.likelihoods.categorical import Probabilities
from study.likelihoods.gaussian import Mixture
from study.metrics.scorer import Mean


class Nll(Mean[Prediction]):
    """The mean negative log-likelihood in nats. A regression's density is in the target's units."""

    def pointwise(self, prediction: Prediction, targets: Tensor) -> Tensor:
        return prediction.nll(targets).double() + math.log(self.scale)


class Epistemic(Mean[Prediction]):
    """The mean epistemic uncertainty: a variance in the target's units, or nats."""

    def pointwise(self, prediction: Prediction, targets: Tensor) -> Tensor:
        return prediction.epistemic.double() * self.scale**2


class Aleatoric(Mean[Prediction]):
    """The mean aleatoric uncertainty: a variance in the target's units, or nats."""

    def pointwise(self, prediction: Prediction, targets: Tensor) -> Tensor:
        return prediction.aleatoric.double() * self.scale**2


class Rmse(Mean[Mixture]):
    """The root mean squared error, in the target's units."""

    def pointwise(self, prediction: Mixture, targets: Tensor) -> Tensor:
        return (prediction.guess - targets).square()

    def compute(self) -> float:
        return self.scale * math.sqrt(super().compute())


class Crps(Mean[Mixture]):
    """The mean continuous ranked probability score, in the target's units."""

    def pointwise(self, prediction: Mixture, targets: Tensor) -> Tensor:
        return prediction.crps(targets).double() * self.scale


class Accuracy(Mean[Probabilities]):
    """The share of the points whose most probable class is the true one."""

    def pointwise(self, prediction: Probabilities, targets: Tensor) -> Tensor:
        return prediction.guess == targets


class Brier(Mean[Probabilities]):
    """The mean squared distance between the probabilities and the one-hot target."""

    def pointwise(self, prediction: Probabilities, targets: Tensor) -> Tensor:
        return prediction.probabilities.square().sum(1) - 2 * prediction.of(targets) + 1
