"""The base class of all dropout layers: one rate, stored as a logit, and the masks drawn at it."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from study.dropout.maths import (
    LOGIT_OF_ZERO,
    NO_DROPOUT,
    Masks,
    gaussian_mask,
    inverse_keep,
    logit_of,
    relaxed_keep,
    widened,
)
from study.dropout.rows import is_channels_last


class MaskRequest(NamedTuple):
    """A description of the mask that a layer needs for one input."""

    layer: "Dropout"
    shape: tuple[int, ...]
    channels_last: bool
    """Whether the input has its channels last in memory. A mask laid out alike is far faster."""
    dtype: torch.dtype


class Dropout(nn.Module):
    """A dropout rate and its masks.

    Masks are drawn in training mode and not in evaluation mode, unless `forced_masks` is set. A
    subclass sets `logit`, `training_masks` and `features`, implements `paired_weights`, and calls
    `draw_mask` in its `forward`. The two subclasses are `Wrapper`, which adds dropout to a layer,
    and `Site`, which takes over a dropout that the network already has.
    """

    logit: Tensor
    """The scalar log(p / (1 - p)): a parameter if the rate is learned, and otherwise a buffer."""
    temperature = 0.1
    """The temperature of the relaxed masks."""
    has_run = True
    """Whether the network is known to call this layer. `convert` clears it if it cannot tell."""
    training_masks: Masks
    """The kind of mask that is drawn in training mode."""
    touches_logit = False
    """Whether Bernoulli masks give the logit a zero gradient, since DDP refuses to get none."""
    forced_masks: Masks | None = None
    """The kind of mask to draw whatever the mode. `modes.forcing` sets it."""
    mask_source: Callable[[MaskRequest], Tensor] | None = None
    """A function that supplies the masks in place of `draw_mask`. `modes.masks_from` sets it."""
    known_rate: float | None = None
    """The rate, if the training has set it itself. It saves reading the logit from a GPU."""
    switch: nn.Module | None = None
    """The module that passes this rate on, if it does so only in training mode."""
    leader: "Dropout | None" = None
    """The layer that holds the logit, if this layer's rate is tied to another's."""
    tied_as = ""
    """The name of the shared rate, if other layers are tied to this one."""
    own_rate = 0.0
    """The rate of the network's own dropout that this layer has taken over, if any."""
    pretrained_rate = 0.0
    """`own_rate` if the network is pretrained, or else 0. The held-out prior is centred on it."""
    features: int
    """The number of units that it can drop, which is K in the paper's KL term."""
    elements = 0
    """The number of elements that its last mask had for each example."""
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
    def masks(self) -> Masks:
        """The kind of mask that a forward pass would draw now."""
        return self.forced_masks or (self.training_masks if self.training else "off")

    def paired_weights(self) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Yield each weight that the KL term pairs with this rate, and its `prior_mean`."""
        raise NotImplementedError

    def prior_mean(self, number: int, weight: Tensor) -> Tensor | None:
        """Return the mean of the prior on the paired weight with this number, or None for 0.

        If the weight has been resized, its new entries are centred on the values that they have.
        """
        centre = self._buffers.get(f"centre{number}")
        if centre is None or centre.shape == weight.shape:
            return centre
        resized = self.centre_on(number, weight)
        if centre.ndim == weight.ndim:
            sizes = zip(centre.shape, weight.shape, strict=True)
            overlap = tuple(slice(min(old, new)) for old, new in sizes)
            resized[overlap] = centre[overlap]
        return resized

    def centre_on(self, number: int, weight: Tensor) -> Tensor:
        """Make a copy of a paired weight the mean of its prior. The `state_dict` omits the copy."""
        with torch.inference_mode(False):  # Training will need it for a backward pass.
            centre = weight.detach().clone()
        self.register_buffer(f"centre{number}", centre, persistent=False)
        return centre

    def note_pass(self, *_: object) -> None:
        """Record the mode of a forward pass, for `kl_divergence` to check. It can be a hook."""
        if not torch.is_grad_enabled():
            return
        is_off = not self.training and self.forced_masks is None
        if is_off != self.ran_in_evaluation_mode:
            self.ran_in_evaluation_mode = is_off
        if not is_off and not self.has_trained:
            self.has_trained = True

    def set_rate(self, rate: float) -> None:
        """Move the logit to this rate. A rate of 0 becomes `NO_DROPOUT`, which can still learn."""
        self.known_rate = None
        with torch.no_grad():
            self.logit.fill_(logit_of(min(rate or NO_DROPOUT, 1 - NO_DROPOUT)))

    def rate_name(self, path: str) -> str:
        """Return the layer's name in `dropout_rates`, given its path in the model."""
        return path

    def follow(self, leader: "Dropout") -> None:
        """Share the leader's logit. The leader does not become a child, so it is saved once."""
        del self.logit
        vars(self)["leader"] = leader

    def __getattr__(self, name: str) -> Any:
        if name == "logit" and self.leader is not None:
            return self.leader.logit
        return super().__getattr__(name)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Keep the logit in float32 under `model.half()`, where its small steps would be lost."""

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
        """Return a mask of mean 1 that broadcasts over x.

        Args:
            x: The tensor that the mask will multiply.
            axes: The mask varies along `x.shape[:axes]`, and is constant along the other axes.
        """
        varying = x.shape[:axes]
        shape = varying + (1,) * (x.ndim - len(varying))
        self.elements = math.prod(shape[1:])
        channels_last = axes is None and is_channels_last(x)
        if not torch.compiler.is_compiling() and self.mask_source is not None:
            return self.mask_source(MaskRequest(self, shape, channels_last, x.dtype))
        logit, masks = widened(self.logit), self.masks

        def noise_from(sampler: Callable[..., Tensor]) -> Tensor:
            size = x.movedim(1, 3).shape if channels_last else shape
            noise = sampler(size, dtype=logit.dtype, device=x.device)
            return noise.movedim(3, 1) if channels_last else noise

        if masks in ("gaussian", "mirrored"):
            noise = noise_from(torch.randn)
            return gaussian_mask(logit, noise if masks == "gaussian" else noise.neg_()).to(x.dtype)
        uniform = noise_from(torch.rand)
        if masks == "relaxed":
            keep = relaxed_keep(logit, uniform.logit(), self.temperature)
        else:
            logit = logit.detach() + 0 * logit if self.touches_logit else logit.detach()
            keep = uniform.lt_((-logit.detach()).sigmoid())
        return (keep * inverse_keep(logit)).to(x.dtype)

    def _make_learnable(self, p: float, temperature: float, beside: Tensor) -> None:
        """Make the rate a parameter that starts at p, on the device of the tensor `beside`."""
        if not 0 < p < 1:
            raise ValueError(f"The starting p must lie strictly between 0 and 1, not {p}.")
        if not 0 < temperature < math.inf:
            raise ValueError(f"The temperature must be positive, not {temperature}.")
        self.temperature, self.training_masks = temperature, "relaxed"
        self.logit = nn.Parameter(initial_logit(p, beside))


def initial_logit(p: float, beside: Tensor) -> Tensor:
    """Return the logit of p, in at least float32 and on the device of the tensor `beside`."""
    dtype = torch.promote_types(beside.dtype, torch.float32)
    return torch.tensor(logit_of(p) if p else LOGIT_OF_ZERO, dtype=dtype, device=beside.device)
