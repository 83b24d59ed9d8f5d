"""A user's own method, which a study names as `FILE.py:CLASS`: a layer or a rate rule.

**A layer** is an `nn.Module` that goes wherever Concrete Dropout would. It implements:

- `__init__(layer, p)`, where `layer` is the Linear or convolution to wrap, and `p` is `fixed.p` or
  the rate of a search's trial.
- `forward(x)`, which returns an output of the shape of `layer(x)`: with noise in training mode, and
  without it in evaluation mode.
- Optionally `predict(x)`, for one Monte Carlo sample. The default is `forward` in training mode.
- Optionally `penalty(length_scale)`, a scalar that is summed over the layers, divided by the number
  of training targets and added to the mean NLL. The default is that of `fixed`.

**A rate rule** is a plain class that sets the rates of the study's own dropout. It implements:

- `__init__(p)`, with `p` as for a layer.
- `rates(training)`, which is called before the first step and after each, with a
  `study.engines.lightning.own_rule.TrainingView`. It returns one rate for all layers, a dict of
  rates by layer name, or None for no change.
- Optionally the class attribute `scheduled = True`, if the rates depend on the step alone.

Either may set the class attribute `role` to `learned`, `control` or `reference`. Reading these
attributes runs the user's file, so only planning does it, and stores the role for the report.

Example:
    A layer with Gaussian noise, and a rule whose rates rise from 0 to `p`::

        class GaussianDropout(nn.Module):
            def __init__(self, layer, p):
                super().__init__()
                self.layer, self.p = layer, p

            def forward(self, x):
                if self.training:
                    x = x * (1 + (self.p / (1 - self.p)) ** 0.5 * torch.randn_like(x))
                return self.layer(x)

        class Rise:
            scheduled = True

            def __init__(self, p):
                self.p = p

            def rates(self, training):
                return self.p * training.step / training.steps
"""

from functools import partial
from typing import NamedTuple

from datamodules.core.errors import InputError
from datamodules.core.user_code import Code
from study.methods.base import Role

_ROLES: tuple[Role, ...] = ("learned", "control", "reference")


class Declaration(NamedTuple):
    """The class attributes of a user's method, with defaults for those that it lacks."""

    role: Role
    is_rule: bool
    """Whether it sets the rates of the study's dropout, and does not bring a layer of its own."""
    is_scheduled: bool
    """Whether it is a rule whose rates depend on the step alone."""


def declaration_of(code: Code) -> Declaration:
    """Load the user's class or function, and check what it declares."""
    method = code.load()
    while isinstance(method, partial):
        method = method.func
    is_rule = callable(getattr(method, "rates", None)) and not hasattr(method, "forward")
    role = getattr(method, "role", "control" if is_rule else "reference")
    if role == "searched":
        raise InputError(
            f"{code} declares the role 'searched', but only a search gives that role. Remove the "
            f"line, and name the method {code.name}@search."
        )
    if role not in _ROLES:
        raise InputError(f"The role of {code} should be one of {', '.join(_ROLES)}, not {role!r}.")
    return Declaration(role, is_rule, is_rule and bool(getattr(method, "scheduled", False)))
