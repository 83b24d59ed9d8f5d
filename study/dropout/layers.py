"""Wrappers that put dropout on the input of a Linear or convolution layer."""

import math
import warnings
from typing import Any, Literal

import torch
from torch import Tensor, nn

from study.dropout.maths import Masks, gaussian_mask, inverse_keep, layer_kl, logit_of, relaxed_keep

_Transposed = nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d
Layer = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d | _Transposed
Granularity = Literal["channel", "element"]


class Dropout(nn.Module):
    """What learned and fixed dropout share: a layer, and one rate for its input.

    Dropout is on in training mode and off in evaluation mode, unless `forced_masks` is set.
    """

    logit: Tensor
    temperature = 0.1
    has_run = True
    """`convert` clears this where it could not see that the network calls the layer."""
    lends = False
    """Whether a parent has read the layer's attributes, or passed it further arguments."""
    training_masks: Masks

    def __init__(self, layer: Layer, per: Granularity) -> None:
        super().__init__()
        if not isinstance(layer, Layer):
            raise TypeError(f"Dropout wraps a Linear or a convolution, not {type(layer).__name__}.")
        if per not in ("channel", "element"):
            raise ValueError(f"per must be 'channel' or 'element', not {per!r}.")
        self.layer = layer
        self.per = per
        self.forced_masks: Masks | None = None

    @property
    def p(self) -> float:
        """The current probability of dropping a unit."""
        return self.logit.detach().cpu().double().sigmoid().item()

    @property
    def features(self) -> int:
        """K in the KL term: the layer's input features or channels."""
        layer = self.layer
        return layer.in_features if isinstance(layer, nn.Linear) else layer.in_channels

    @property
    def masks(self) -> Masks:
        return self.forced_masks or (self.training_masks if self.training else "off")

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not self.has_run or args or kwargs:
            self.has_run, self.lends = True, self.lends or bool(args or kwargs)
        x = x if self.masks == "off" else x * self._mask(x, self.masks)
        output: Tensor = self.layer(x, *args, **kwargs)
        return output

    def __getattr__(self, name: str) -> Any:
        """A parent that reads its child's `weight` or `out_features` goes on working."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "layer":
                raise
            value = getattr(self.layer, name)
            self.lends = True
            return value

    def extra_repr(self) -> str:
        return f"p={self.p:.4g}"

    def _mask(self, x: Tensor, masks: Masks) -> Tensor:
        logit = _widened(self.logit)
        shape = x.shape
        if self.per == "channel" and not isinstance(self.layer, nn.Linear):
            spatial = len(self.layer.kernel_size)
            shape = shape[:-spatial] + (1,) * spatial
        if masks in ("gaussian", "mirrored"):
            noise = torch.randn(shape, dtype=logit.dtype, device=x.device)
            return gaussian_mask(logit, noise if masks == "gaussian" else noise.neg_()).to(x.dtype)
        uniform = torch.rand(shape, dtype=logit.dtype, device=x.device)
        if masks == "relaxed":
            keep = relaxed_keep(logit, uniform.logit_(), self.temperature)
        else:
            logit = logit.detach()
            keep = uniform.lt_((-logit).sigmoid())
        return (keep * inverse_keep(logit)).to(x.dtype)

    def _initial_logit(self, p: float) -> Tensor:
        weight = _widened(self.layer.weight)
        # A rate of exactly 0 gets a finite logit, so that its entropy is 0 and not NaN.
        logit = logit_of(p) if p else -1000.0
        return torch.tensor(logit, dtype=weight.dtype, device=weight.device)


class ConcreteDropout(Dropout):
    """Dropout whose rate is learned by gradient (Gal, Hron, Kendall 2017).

    Add `kl_divergence(model, length_scale) / N` to the mean NLL, and give the parameter
    `logit` a learning rate of its own (about 0.05) and no weight decay.

    Args:
        layer: The Linear or convolution whose input is dropped.
        p: The starting rate, between 0 and 1.
        temperature: Of the relaxed masks that are drawn in training mode.
        per: Whether a convolution loses whole channels or single elements.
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
        if not 0 < p < 1:
            raise ValueError(f"The starting p must lie strictly between 0 and 1, not {p}.")
        if not 0 < temperature < math.inf:
            raise ValueError(f"The temperature must be positive, not {temperature}.")
        self.temperature = temperature
        self.logit = nn.Parameter(self._initial_logit(p))


class FixedDropout(Dropout):
    """The twin of `ConcreteDropout` with Bernoulli masks at a constant rate, which may be 0."""

    training_masks = "bernoulli"

    def __init__(self, layer: Layer, p: float = 0.2, *, per: Granularity = "channel") -> None:
        super().__init__(layer, per)
        if not 0 <= p < 1:
            raise ValueError(f"p must be at least 0 and below 1, not {p}.")
        self.register_buffer("logit", self._initial_logit(p))


def dropout_layers(model: nn.Module) -> dict[str, Dropout]:
    """The model's dropout layers by name. A layer that is used twice appears once."""
    return {name: module for name, module in model.named_modules() if isinstance(module, Dropout)}


def working_layers(model: nn.Module) -> dict[str, Dropout]:
    """Once a converted model has run, only the layers that it called, with a word on the others."""
    layers = dropout_layers(model)
    idle = [name for name, layer in layers.items() if not layer.has_run]
    if not 0 < len(idle) < len(layers):
        return layers
    warnings.warn(
        f"The model has not called {', '.join(idle)}, so dropout there does nothing and is left "
        "out. A parent may read the weight directly. convert(..., example=x) skips such layers.",
        stacklevel=3,
    )
    return {name: layer for name, layer in layers.items() if layer.has_run}


def dropout_rates(model: nn.Module) -> dict[str, float]:
    """The current rate of each dropout layer, by layer name."""
    return {name: layer.p for name, layer in working_layers(model).items()}


def kl_divergence(model: nn.Module, length_scale: float) -> Tensor:
    """The KL term summed over the model's dropout layers. It needs no forward pass.

    Divide it by the number of training targets and add it to the mean NLL.
    """
    if not 0 <= length_scale < math.inf:
        raise ValueError(f"The length scale must be 0 or more, not {length_scale}.")
    layers = working_layers(model).values()
    if not layers:
        raise ValueError("The model has no ConcreteDropout layer, so it has no KL term.")
    squared_norms = torch.stack(
        [_widened(wrapper.layer.weight).square().sum() for wrapper in layers]
    )
    logits = torch.stack([_widened(layer.logit) for layer in layers])
    features = logits.new_tensor([layer.features for layer in layers])
    return layer_kl(squared_norms, logits, features, length_scale).sum()


def _widened(tensor: Tensor) -> Tensor:
    """At least float32: half precision is too coarse for small rates and for sums of squares."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
