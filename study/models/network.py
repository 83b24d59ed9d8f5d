"""Any network as the study runs it: with seeded masks, and outputs that suit the likelihood."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import unfold

from datamodules.core.seeding import Member
from study.core.specs import NetworkSpec
from study.dropout.batched_masks import BatchedMasks
from study.dropout.calling import logits_of
from study.dropout.kl import kl_divergence
from study.dropout.layers import Layer, Wrapper, dropout_layers, leaders
from study.dropout.maths import Masks
from study.dropout.modes import forcing
from study.dropout.sampling import switch_own_dropout
from study.dropout.stored_sites import match_stored_sites
from study.likelihoods.regression import with_floor
from study.models.periodic import Periodic, frequency_kl
from study.models.pretrained import FineTuned
from study.models.randomness import seeded
from study.models.user_code import UserDropout

DropoutFactory = Callable[[Any], Wrapper]
"""A function that wraps a Linear or a convolution in the dropout of the training's method."""


class Network(nn.Module):
    """A wrapper that maps any network's inputs (rows, ...) to (rows, outputs, ...).

    Each forward pass seeds its masks by its number in the current stream, so the random state to
    save is one counter, and the caller's random state is left alone.
    """

    grid: Tensor | None
    """The step of the grid that the training targets lie on."""
    float32_only: Tensor | None
    """A buffer that exists only after a fallback from bfloat16, and is saved with the weights."""

    def __init__(self, network: nn.Module, spec: NetworkSpec, member: Member) -> None:
        super().__init__()
        self.network, self.spec, self.member = network, spec, member
        # Joins a single output: as a regression's log variance, or as the first class's logit.
        self.constant = nn.Parameter(torch.zeros(()), requires_grad=not spec.info.classes)
        self.dof = nn.Parameter(torch.zeros(())) if spec.likelihood == "student-t" else None
        self.register_buffer("grid", torch.zeros(()) if spec.has_floor else None)
        self.register_buffer("float32_only", None)
        self.layers = leaders(dropout_layers(network))
        """One dropout layer for each rate, by the rate's name."""
        self.purpose, self.drawn = "training masks", 0
        # A user's code may take another path in each pass, and an MLP has too few masks to gain.
        is_users = spec.code.model or spec.code.method or spec.code.pretrained
        self.is_large_built_in = not is_users and spec.model != "mlp"
        self._batched = BatchedMasks(network) if self.is_large_built_in else None

    def forward(self, x: Tensor, masks: Masks | None = None) -> Tensor:
        """Return the outputs for the likelihood, under this kind of mask.

        Without `masks`, dropout is on in training mode and off in evaluation mode.
        """
        is_training_pass = masks is None and torch.is_grad_enabled()
        return self.completed(self.raw(x, masks, batch_masks=is_training_pass))

    def raw(self, x: Tensor, masks: Masks | None = None, batch_masks: bool = False) -> Tensor:
        """Return the network's own outputs, along axis 1.

        Args:
            x: The inputs, (rows, ...).
            masks: The kind of mask to draw, as for `forward`.
            batch_masks: Whether to draw all layers' masks at once, if the network allows that.
        """
        run = self._batched if batch_masks and self._batched else self.network
        seed, code = self.member.seed_for(f"{self.purpose} {self.drawn}"), self.spec.code
        code.check_dependencies()  # A user's forward may read a file at any time.
        # The mirrored pass that follows a Gaussian one needs the same seed.
        if not any(layer.forced_masks == "gaussian" for layer in self.layers.values()):
            self.drawn += 1
        if code.as_is:
            sampling = masks != "off" if masks else self.training
            switch_own_dropout(self.network, sampling, self.training)
            masks = None if self.spec.settings.convert.where == "in-place" else "off"
        if code.model:  # A user's network may view its input, or change it in place.
            x = x.clone(memory_format=torch.contiguous_format)
        with ExitStack() as modes:
            modes.enter_context(seeded(seed, x.device))
            if masks:
                modes.enter_context(forcing(self.network, masks))
            if self.float32_only is not None:
                modes.enter_context(torch.autocast(x.device.type, enabled=False))
            outputs: Tensor = logits_of(run(x))
        if self.spec.info.task == "language":
            outputs = outputs.mT
        elif outputs.ndim == (3 if self.spec.info.task == "segmentation" else 1):
            outputs = outputs[:, None]
        return outputs.to(self.constant.dtype).contiguous()

    def keep_to_float32(self) -> None:
        """Make the network ignore mixed precision, also after its weights are saved and loaded."""
        self.float32_only = torch.ones((), device=self.constant.device)

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load saved weights, and keep to float32 if they were trained that way."""
        if "float32_only" in state:
            self.keep_to_float32()
        if self.float32_only is not None:
            state = {**state, "float32_only": self.float32_only}
        self.load_state_dict(match_stored_sites(self, state))
        self.layers = leaders(dropout_layers(self.network))

    def completed(self, outputs: Tensor) -> Tensor:
        """Add the learned outputs that do not depend on the input, and any floor on the noise."""
        if outputs.shape[1] == 1:
            pair = [outputs, self.constant.expand_as(outputs)]
            outputs = torch.cat(pair[::-1] if self.spec.info.classes else pair, dim=1)
        if self.dof is not None:
            outputs = torch.cat([outputs, self.dof.expand_as(outputs[:, :1])], dim=1)
        return outputs if self.grid is None else with_floor(outputs, self.grid)

    def features(self, x: Tensor) -> Tensor:
        """Return what the last layer to be called reads with dropout off, (rows, features, ...)."""
        last: list[Any] = []

        def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            last[:] = layer, inputs[0], output

        with ExitStack() as hooks:
            for layer in (part for part in self.network.modules() if isinstance(part, Layer)):
                hooks.enter_context(layer.register_forward_hook(note))
            outputs = self(x, "off")
        if not last:
            raise ValueError("+laplace needs a network that calls a Linear or a convolution last.")
        layer, features, output = last
        if isinstance(layer, nn.Linear):
            features = features.movedim(-1, 1)
        elif isinstance(layer, nn.Conv2d) and not isinstance(layer.padding, str):
            patches = unfold(
                features, layer.kernel_size, layer.dilation, layer.padding, layer.stride
            )
            features = patches.unflatten(2, output.shape[2:])
        if features.ndim != outputs.ndim:
            # With one prediction per row, the network is taken to average over the positions.
            features = features.flatten(2).mean(2)
        return features  # type: ignore[no-any-return]

    def kl(self, length_scale: float, shown: float | None = None) -> Tensor:
        """Return the KL term of the whole network, or the penalty of a user's dropout layers.

        Args:
            length_scale: The prior's length scale.
            shown: The share of each example that the last pass showed, as a crop does. If it is
                given, the entropy counts elements, and not channels.
        """
        if users := [layer for layer in self.layers.values() if isinstance(layer, UserDropout)]:
            total = torch.stack([layer.penalty(length_scale) for layer in users]).sum()
        elif shown:  # A crop's elements stand for the whole frame's, and the weights count once.
            total = kl_divergence(self.network, length_scale * shown**0.5, "elements") / shown
        else:
            total = kl_divergence(self.network, length_scale)
        embeddings = (part for part in self.network.children() if isinstance(part, Periodic))
        return sum((frequency_kl(part.frequencies, length_scale) for part in embeddings), total)

    def weights(self, pretrained: bool = False) -> list[nn.Parameter]:
        """Return the weights that train from scratch, or the pretrained ones, but no rates."""
        logits = {layer.logit for layer in self.layers.values()}
        loaded = self.network.loaded if isinstance(self.network, FineTuned) else ()
        weights = (p for p in self.parameters() if p.requires_grad and p not in logits)
        return [p for p in weights if (p in loaded) == pretrained]

    @contextmanager
    def noise_for(self, purpose: str) -> Iterator[None]:
        """Draw masks from the start of a named stream, and leave the training stream alone."""
        before = self.purpose, self.drawn
        self.purpose, self.drawn = purpose, 0
        try:
            yield
        finally:
            self.purpose, self.drawn = before
