"""Every post-hoc step, which `METHOD+STEP` puts on a method's fits with no new training.

This file is free of torch, since planning reads it. So it names each step's class by its path.
"""

from typing import NamedTuple


class Step(NamedTuple):
    summary: str
    module: str
    """`FILE:CLASS` in this package: an `nn.Module` with `fit(batches)` and `forward(prediction)`.

    The batches are (prediction, targets) for the validation rows. What it fits goes in buffers.
    """
    calibrates: bool = False
    """It is fitted on the rows that were held apart instead. A refit would have trained on them."""
    linearises: bool = False
    """In place of a prediction, it is given each network's last layer, as a `Linearised`."""


STEPS = {
    "scaled": Step("one temperature, or one factor on the variance", "scaled:Scaled"),
    "conformal": Step("sets or intervals that cover 95%", "conformal:Conformal", calibrates=True),
    "laplace": Step("a Gaussian posterior on the last layer", "laplace:Laplace", linearises=True),
}
