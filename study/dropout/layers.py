"""Dropout with one rate, and the wrappers that put it on the input of a layer."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, Self, SupportsFloat

import torch
from torch import Tensor, nn

from study.dropout.maths import (
    NO_DROPOUT,
    Masks,
    gaussian_mask,
    inverse_keep,
    logit_of,
    relaxed_keep,
    widened,
)
from study.dropout.rows import is_channels_last
from study.dropout.weights import current_weight

_Transposed = nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d
Layer = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d | _Transposed
Granularity = Literal["channel", "element"]


class MaskRequest(NamedTuple):
    """The mask that a layer needs for one input."""

    layer: "Dropout"
    shape: tuple[int, ...]
    channels_last: bool
    """A product is far faster if the mask is laid out in memory as the input is."""
    dtype: torch.dtype


class Dropout(nn.Module):
    """A rate and its masks: on in training mode and off otherwise, unless `forced_masks` is set."""

    logit: Tensor
    temperature = 0.1
    has_run = True
    """`convert` clears this where it could not see that the network calls it."""
    training_masks: Masks
    touches_logit = False
    """Whether true masks give the logit a gradient of 0. DDP refuses a parameter that gets none."""
    forced_masks: Masks | None = None
    mask_source: Callable[[MaskRequest], Tensor] | None = None
    """Hands out its masks during a pass in which `BatchedMasks` draws them for all layers."""
    known_rate: float | None = None
    """A training that sets the rate itself notes it here, so that no step reads it from a GPU."""
    switch: nn.Module | None = None
    """A module that passes the rate on only in training mode."""
    leader: "Dropout | None" = None
    """Holds the logit, where the rate is tied to others."""
    tied_as = ""
    """The name of a rate that others are tied to."""
    own_rate = 0.0
    """The rate of the network's own dropout that this layer has taken over, if any."""
    pretrained_rate = 0.0
    """The same, but only if the network is pretrained. The held-out rule's prior centres on it."""
    features: int
    """K in the KL term."""
    elements = 0
    """How many of its last mask's elements one example had."""
    ran_in_evaluation_mode = False
    """Whether its last pass with gradients drew no mask, because it was in evaluation mode."""
    has_trained = False
    """Whether any pass with gradients has found it in training mode, or with its masks forced."""
    has_kl_gradient = False
    """Whether a backward pass has gone through its KL term. `RateOptimizer` clears it each step."""

    @property
    def rate(self) -> float:
        """The current probability of dropping a unit, always as a float."""
        return self.logit.detach().cpu().double().sigmoid().item()

    @property
    def p(self) -> SupportsFloat:
        """The current probability of dropping a unit."""
        return self.rate

    @property
    def masks(self) -> Masks:
        """The kind of mask that a forward pass would draw now."""
        return self.forced_masks or (self.training_masks if self.training else "off")

    def paired_weights(self) -> Iterator[tuple[Tensor, Tensor | None]]:
        """The weights that the KL term pairs with this rate, each with its prior's mean or None."""
        raise NotImplementedError

    def prior_mean(self, number: int, weight: Tensor) -> Tensor | None:
        """The mean of the prior on a paired weight, or None if it is 0.

        If the weight has been resized, its new entries are centred on the values that they have.
        """
        centre = self._buffers.get(f"centre{number}")
        if centre is None or centre.shape == weight.shape:
            return centre
        resized = self.centre_on(number, weight)
        if centre.ndim == weight.ndim:
            shared = tuple(map(slice, map(min, centre.shape, weight.shape)))
            resized[shared] = centre[shared]
        return resized

    def centre_on(self, number: int, weight: Tensor) -> Tensor:
        """Makes a copy of a paired weight the mean of its prior. No `state_dict` holds the copy."""
        with torch.inference_mode(False):  # Training will need it for a backward pass.
            centre = weight.detach().clone()
        self.register_buffer(f"centre{number}", centre, persistent=False)
        return centre

    def note_pass(self, *_: object) -> None:
        """Records the mode of a forward pass, for `kl_divergence` to check. It can be a hook."""
        if not torch.is_grad_enabled():
            return
        is_off = not self.training and self.forced_masks is None
        if is_off != self.ran_in_evaluation_mode:
            self.ran_in_evaluation_mode = is_off
        if not is_off and not self.has_trained:
            self.has_trained = True

    def set_rate(self, rate: float) -> None:
        """Moves the logit to this rate, or for 0 to where learned rates stop."""
        self.known_rate = None
        with torch.no_grad():
            self.logit.fill_(logit_of(min(rate or NO_DROPOUT, 1 - NO_DROPOUT)))

    def rate_name(self, path: str) -> str:
        """Its name in `dropout_rates`, given its path in the model."""
        return path

    def follow(self, leader: "Dropout") -> None:
        """Shares the leader's logit. The leader is no child, so the logit is saved only once."""
        del self.logit
        vars(self)["leader"] = leader

    def __getattr__(self, name: str) -> Any:
        if name == "logit" and self.leader is not None:
            return self.leader.logit
        return super().__getattr__(name)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Keeps the logit in float32 under `model.half()`, where its small steps would be lost."""

        def keeping_precision(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            if tensor.ndim == 0 and result.dtype in (torch.float16, torch.bfloat16):
                return tensor.to(result.device, torch.float32)
            return result

        if recurse:
            for child in self.children():
                child._apply(fn)
        super()._apply(keeping_precision, recurse=False)  # type: ignore[no-untyped-call]
        return self

    def extra_repr(self) -> str:
        return f"p={self.rate:.4g}"

    def draw_mask(self, x: Tensor, axes: int | None = None) -> Tensor:
        """Return a mask of mean 1, which varies along the first `axes` of x, or along all."""
        shape = x.shape[:axes] + (1,) * (x.ndim - len(x.shape[:axes]))
        self.elements = math.prod(shape[1:])
        last = axes is None and is_channels_last(x)
        if not torch.compiler.is_compiling() and self.mask_source is not None:
            return self.mask_source(MaskRequest(self, shape, last, x.dtype))
        logit, masks = widened(self.logit), self.masks

        def drawn(draw: Callable[..., Tensor]) -> Tensor:
            size = x.movedim(1, 3).shape if last else shape
            noise = draw(size, dtype=logit.dtype, device=x.device)
            return noise.movedim(3, 1) if last else noise

        if masks in ("gaussian", "mirrored"):
            noise = drawn(torch.randn)
            return gaussian_mask(logit, noise if masks == "gaussian" else noise.neg_()).to(x.dtype)
        uniform = drawn(torch.rand)
        if masks == "relaxed":
            keep = relaxed_keep(logit, uniform.logit(), self.temperature)
        else:
            logit = logit.detach() + 0 * logit if self.touches_logit else logit.detach()
            keep = uniform.lt_((-logit.detach()).sigmoid())
        return (keep * inverse_keep(logit)).to(x.dtype)

    def _learn(self, p: float, temperature: float, beside: Tensor) -> None:
        """Makes the rate a parameter, on the device of the tensor `beside`."""
        if not 0 < p < 1:
            raise ValueError(f"The starting p must lie strictly between 0 and 1, not {p}.")
        if not 0 < temperature < math.inf:
            raise ValueError(f"The temperature must be positive, not {temperature}.")
        self.temperature, self.training_masks = temperature, "relaxed"
        self.logit = nn.Parameter(_initial_logit(p, beside))


class Wrapper(Dropout):
    """Drops the input of a Linear or convolution layer."""

    forwards_attributes = False
    """Whether a parent has read the layer's attributes, or passed it further arguments."""
    keeps_keys = False
    """Whether the layer has the keys in a `state_dict` that it had without the wrapper."""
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
        """Multiplies x by a mask of the current kind."""
        if self.masks == "off":
            return x
        whole_channels = self.per == "channel" and not isinstance(self.layer, nn.Linear)
        return x * self.draw_mask(x, -len(self.layer.kernel_size) if whole_channels else None)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        """A parent that reads its child's `weight` or `out_features` goes on working."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "layer":
                raise
            value = getattr(self.layer, name)
            self.forwards_attributes = True
            return value

    def __setattr__(self, name: str, value: Any) -> None:
        """A parent that replaces its child's weight, as in tying embeddings, reaches the layer."""
        if name in ("weight", "bias", "in_features", "out_features"):
            setattr(self.layer, name, value)
        else:
            super().__setattr__(name, value)


class ConcreteDropout(Wrapper):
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
        self._learn(p, temperature, layer.weight)


class FixedDropout(Wrapper):
    """The twin of `ConcreteDropout` with Bernoulli masks at a constant rate, which may be 0."""

    training_masks = "bernoulli"

    def __init__(self, layer: Layer, p: float = 0.2, *, per: Granularity = "channel") -> None:
        super().__init__(layer, per)
        if not 0 <= p < 1:
            raise ValueError(f"p must be at least 0 and below 1, not {p}.")
        self.register_buffer("logit", _initial_logit(p, layer.weight))


def dropout_layers(model: nn.Module) -> dict[str, Dropout]:
    """The model's dropout layers by name. A layer that is used twice appears once."""
    modules = model.named_modules()
    return {
        module.rate_name(path): module for path, module in modules if isinstance(module, Dropout)
    }


def working_layers(model: nn.Module) -> dict[str, Dropout]:
    """The dropout layers, less those that the model has run without calling. It warns of those."""
    return without_idle(dropout_layers(model))


def without_idle(layers: dict[str, Dropout]) -> dict[str, Dropout]:
    """Return `working_layers`, given all of a model's dropout layers."""
    # A pass in evaluation mode shows wrappers at work, but no dropout that was converted in place.
    seen = {isinstance(layer, Wrapper) for layer in layers.values() if layer.has_run}
    idle = [
        n for n, each in layers.items() if not each.has_run and isinstance(each, Wrapper) in seen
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
    """One layer for each rate, by the rate's name."""
    holders = ((name, layer.leader or layer) for name, layer in layers.items())
    return {holder.tied_as or name: holder for name, holder in holders}


def dropout_rates(model: nn.Module) -> dict[str, float]:
    """The current rate of each dropout layer, by layer name. Tied layers have one entry."""
    layers = without_idle(dropout_layers(model))
    return {name: layer.rate for name, layer in leaders(layers).items()}


def _initial_logit(p: float, beside: Tensor) -> Tensor:
    # A rate of exactly 0 gets a finite logit, so that its entropy is 0 and not NaN.
    dtype = torch.promote_types(beside.dtype, torch.float32)
    return torch.tensor(logit_of(p) if p else -1000.0, dtype=dtype, device=beside.device)
