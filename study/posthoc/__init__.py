"""The registry of post-hoc steps, which `METHOD+STEP` fits on a method's trained networks.

This file imports no torch, since planning reads it. So it names each step's class by its path.
"""

from typing import NamedTuple


class Step(NamedTuple):
    """The description of a post-hoc step: a correction that is fitted on validation rows.

    To add one, write its class in this package, and enter a `Step` in `STEPS`. The class is an
    `nn.Module` that is made without arguments, and implements:

    - `fit(batches)`, where each batch is a prediction and its targets (points,). A prediction is a
      `Mixture` for a regression, and otherwise `Probabilities`. What it fits must go in buffers,
      which are saved with the model.
    - `forward(prediction)`, which returns the corrected prediction, of the same type and shapes.

    Example:
        A step that removes a regression's mean error, in `unbiased.py`, and its entry::

            class Unbiased(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.register_buffer("bias", torch.zeros(()))

                def fit(self, batches):
                    errors = [prediction.guess - targets for prediction, targets in batches]
                    self.bias.fill_(torch.cat(errors).mean())

                def forward(self, prediction):
                    means = prediction.means - self.bias.item()
                    return dataclasses.replace(prediction, means=means)

            Step("the mean error removed", "unbiased:Unbiased")
    """

    summary: str
    """A few words on what it does, which the command `list` shows."""
    module: str
    """Its class, as `FILE:CLASS` in this package."""
    calibrates: bool = False
    """Whether it is fitted on the rows of `validation.calibration`, which rules out a refit."""
    linearises: bool = False
    """Whether it is given each network's last layer, as a `Linearised`, and not a prediction."""


STEPS = {
    "scaled": Step("one temperature, or one factor on the variance", "scaled:Scaled"),
    "conformal": Step("sets or intervals that cover 95%", "conformal:Conformal", calibrates=True),
    "laplace": Step("a Gaussian posterior on the last layer", "laplace:Laplace", linearises=True),
}
