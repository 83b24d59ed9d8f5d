"""The wrappers that put dropout on a layer's input, and the listing of a model's dropout layers."""

import warnings
from collections.abc import Iterator
from typing import Any, Literal

from torch import Tensor, nn

from study.dropout.base import Dropout, initial_logit
from study.dropout.weights import current_weight

_Transposed = nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d
Layer = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d | _Transposed
"""The layers that a wrapper can hold."""
Granularity = Literal["channel", "element"]
"""Whether a convolution loses whole channels or single elements."""


class Wrapper(Dropout):
    """A Linear or convolution layer with dropout on its input."""

    forwards_attributes = False
    """Whether a parent has read the layer's attributes, or passed it further arguments."""
    keeps_keys = False
    """Whether the layer's `state_dict` keys are those that it had without the wrapper."""
    drops_output = False
    """Whether it drops the layer's output instead of its input, as in a dense block."""

    def __init__(self, layer: Layer, per: Granularity) -> None:
        super().__init__()
        if not isinstance(layer, Layer):
            raise TypeError(f"Dropout wraps a Linear or a convolution, not {type(layer).__name__}.")
        if per not in ("channel", "element"):
            raise ValueError(f"per must be 'channel' or 'element', not {per!r}.")
        self.layer = layer
        self.per = per

    @property
    def p(self) -> float:
        """The current probability of dropping a unit, under the name that `nn.Dropout` gives it."""
        return self.rate

    @property
    def features(self) -> int:  # type: ignore[override]
        layer = self.layer
        if isinstance(layer, nn.Linear):
            return layer.out_features if self.drops_output else layer.in_features
        return layer.out_channels if self.drops_output else layer.in_channels

    def paired_weights(self) -> Iterator[tuple[Tensor, Tensor | None]]:
        weight = current_weight(self.layer, "weight")
        yield weight, self.prior_mean(0, weight)

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Drop from x, and return the wrapped layer's output. Further arguments go to the layer."""
        self.note_pass()
        if not self.has_run:
            self.has_run = True
        if args or kwargs:
            self.forwards_attributes = True
        if self.drops_output:
            return self.drop(self.layer(x, *args, **kwargs))
        output: Tensor = self.layer(self.drop(x), *args, **kwargs)
        return output

    def drop(self, x: Tensor) -> Tensor:
        """Multiply x by a mask of the current kind."""
        if self.masks == "off":
            return x
        if self.per == "element" or isinstance(self.layer, nn.Linear):
            return x * self.draw_mask(x)
        spatial_axes = len(self.layer.kernel_size)
        return x * self.draw_mask(x, -spatial_axes)

    def __getattr__(self, name: str) -> Any:
        """Fall back on the layer, so that a parent can still read its child's `weight`."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "layer":
                raise
            value = getattr(self.layer, name)
            self.forwards_attributes = True
            return value

    def __setattr__(self, name: str, value: Any) -> None:
        """Pass a new weight on to the layer, as when a parent ties its head to its embeddings."""
        if name in ("weight", "bias", "in_features", "out_features"):
            setattr(self.layer, name, value)
        else:
            super().__setattr__(name, value)


class ConcreteDropout(Wrapper):
    """A layer with dropout on its input, whose rate is learned by gradient descent.

    This is Concrete Dropout (Gal, Hron and Kendall, 2017). In training mode the layer draws relaxed
    masks, which are differentiable in the rate. In evaluation mode it drops nothing. Its input and
    output have the shapes of the wrapped layer's.

    The rate is stored in the scalar parameter `logit`, and `p` reads it as a float. A
    `RateOptimizer` learns it. To learn it with your own optimiser instead, add
    `kl_divergence(model, length_scale) / N` to the mean NLL, where N is the number of training
    targets, and give `logit` a learning rate of about 0.05 and no weight decay.

    Args:
        layer: The Linear, convolution or transposed convolution layer whose input is dropped.
        p: The starting rate, strictly between 0 and 1.
        temperature: The temperature of the relaxed masks. The lower it is, the closer they come to
            Bernoulli masks.
        per: Whether a convolution loses each "channel" as a whole, or each "element" by itself. A
            Linear layer always loses elements.

    Raises:
        TypeError: If `layer` is of another kind.
        ValueError: If `p`, `temperature` or `per` is out of range.

    Example:
        >>> import torch
        >>> from study import ConcreteDropout
        >>> layer = ConcreteDropout(torch.nn.Linear(8, 2), p=0.25)
        >>> layer(torch.randn(32, 8)).shape
        torch.Size([32, 2])
        >>> round(layer.p, 2)
        0.25
    """

    training_masks = "relaxed"

    def __init__(
        self,
        layer: Layer,
        p: float = 0.1,
        temperature: float = 0.1,
        *,
        per: Granularity = "channel",
    ) -> None:
        super().__init__(layer, per)
        self._make_learnable(p, temperature, layer.weight)


class FixedDropout(Wrapper):
    """A layer with Bernoulli dropout on its input, at a rate that is not learned and may be 0."""

    training_masks = "bernoulli"

    def __init__(self, layer: Layer, p: float = 0.2, *, per: Granularity = "channel") -> None:
        super().__init__(layer, per)
        if not 0 <= p < 1:
            raise ValueError(f"p must be at least 0 and below 1, not {p}.")
        self.register_buffer("logit", initial_logit(p, layer.weight))


def dropout_layers(model: nn.Module) -> dict[str, Dropout]:
    """Return the model's dropout layers by name. A layer that is used twice appears once."""
    modules = model.named_modules()
    return {
        module.rate_name(path): module for path, module in modules if isinstance(module, Dropout)
    }


def without_idle(layers: dict[str, Dropout]) -> dict[str, Dropout]:
    """Leave out the layers that the model has run without calling, and warn of them."""
    # A pass in evaluation mode shows wrappers at work, but no dropout that was converted in place.
    # So a layer counts as idle only once another of its own kind has run.
    kinds_that_ran = {isinstance(layer, Wrapper) for layer in layers.values() if layer.has_run}
    idle = [
        name
        for name, layer in layers.items()
        if not layer.has_run and isinstance(layer, Wrapper) in kinds_that_ran
    ]
    if idle:
        warnings.warn(
            f"The model has not called {', '.join(idle)}, so dropout there does nothing and is "
            "left out. A parent may read the weight directly. convert(..., example=x) skips such "
            "layers.",
            stacklevel=3,
        )
    return {name: layer for name, layer in layers.items() if name not in idle}


def leaders(layers: dict[str, Dropout]) -> dict[str, Dropout]:
    """Return the layer that holds each rate, by the rate's name. Tied layers have one entry."""
    holders = ((name, layer.leader or layer) for name, layer in layers.items())
    return {holder.tied_as or name: holder for name, holder in holders}


def dropout_rates(model: nn.Module) -> dict[str, float]:
    """Return a model's current dropout rates.

    Args:
        model: A model that `convert` has returned, or one built with `ConcreteDropout`.

    Returns:
        Each rate, by the name of its layer. Tied layers have one entry. Plain `nn.Dropout` is not
        listed, and a layer that the model never calls is left out with a warning. `convert` takes
        this dict as its starting rates.

    Example:
        >>> from torch import nn
        >>> from study import convert, dropout_rates
        >>> model = convert(nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2)), p=0.2)
        >>> {name: round(rate, 2) for name, rate in dropout_rates(model).items()}
        {'0': 0.2, '2': 0.2}
    """
    layers = without_idle(dropout_layers(model))
    return {name: layer.rate for name, layer in leaders(layers).items()}
