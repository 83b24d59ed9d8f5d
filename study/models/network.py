"""Any network built with a dropout factory, as a stack of one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from datamodules.core.dataset import TaskName
from datamodules.core.precision import autocast
from datamodules.core.seeding import Member
from study.dropout.layers import Layer, dropout_layers, dropout_rates, kl_divergence
from study.dropout.maths import Masks
from study.dropout.sampling import forcing
from study.models.stack import Stack, State
from study.models.user_code import UserDropout, switch_own_dropout

DropoutFactory = Callable[[Layer], nn.Module]
"""Wraps a layer whose input is to be dropped."""


class Manner(NamedTuple):
    """How a network is run."""

    task: TaskName
    mixed: bool
    channels_last: bool
    as_is: bool
    """Whether its masks come from its own dropout."""


class SingleStack(Stack):
    """The network maps (rows, ...) to (rows, outputs, ...).

    Each forward pass seeds its masks by its number in the current stream, so the random state to
    save is one counter, and the caller's own random state is left alone.
    """

    skipped: Sequence[str] = ()
    """Why some layers of a user's network have no rate."""

    def __init__(
        self, member: Member, build: Callable[[], nn.Module], rates: Sequence[float], manner: Manner
    ) -> None:
        super().__init__()
        self.member, self.manner = member, manner
        with _seeded(member.seed_for("weights"), torch.device("cpu")):
            self.network = build()
        if manner.channels_last:
            self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Joins a single output: as a regression's log variance, or as the first class's logit.
        self.constant = nn.Parameter(torch.zeros(()), requires_grad=manner.task == "regression")
        layers = dropout_layers(self.network)
        self.layers = tuple(layers)
        self._own = [layer for layer in layers.values() if isinstance(layer, UserDropout)]
        self._logits = [own.logit for own in layers.values() if isinstance(own.logit, nn.Parameter)]
        for logit, rate in zip(self._logits, rates, strict=False):
            logit.data.fill_(torch.tensor(rate, dtype=torch.float64).logit())
        self.purpose, self.drawn = "training masks", 0

    def forward(self, x: Tensor, masks: Masks) -> Tensor:
        seed, manner = self.member.seed_for(f"{self.purpose} {self.drawn}"), self.manner
        self.drawn += 1
        if manner.as_is:
            switch_own_dropout(self.network, masks, self.training)
            masks = "off"
        rows = x[0] if manner.channels_last else x[0].contiguous()
        with (
            _seeded(seed, x.device),
            forcing(self.network, masks),
            autocast(x.device, manner.mixed),
        ):
            outputs: Tensor = self.network(rows)
        if outputs.ndim == (3 if manner.task == "segmentation" else 1):
            outputs = outputs[:, None]
        dtype = self.constant.dtype
        outputs = outputs.transpose(0, 1).to(dtype, memory_format=torch.contiguous_format)
        if len(outputs) == 1:
            pair = [outputs, self.constant.expand_as(outputs)]
            outputs = torch.cat(pair if manner.task == "regression" else pair[::-1])
        return outputs.reshape(1, len(outputs), -1)

    def rates(self) -> Tensor:
        return torch.tensor([list(dropout_rates(self.network).values())], dtype=torch.float64)

    def kl(self, length_scale: float) -> Tensor:
        if self._own:
            return torch.stack([layer.penalty(length_scale) for layer in self._own]).sum()[None]
        return kl_divergence(self.network, length_scale)[None]

    def weight_parameters(self) -> list[nn.Parameter]:
        logits = set(map(id, self._logits))
        return [own for own in self.parameters() if own.requires_grad and id(own) not in logits]

    def logit_parameters(self) -> list[nn.Parameter]:
        return [logit for logit in self._logits if isinstance(logit, nn.Parameter)]

    def clip_gradients(self, max_norm: float) -> None:
        nn.utils.clip_grad_norm_(self.weight_parameters(), max_norm, foreach=True)

    @contextmanager
    def noise_for(self, purpose: str) -> Iterator[None]:
        before = self.purpose, self.drawn
        self.purpose, self.drawn = purpose, 0
        try:
            yield
        finally:
            self.purpose, self.drawn = before

    def snapshot(self, position: int) -> State:
        return {name: values.clone() for name, values in self.state_dict().items()}

    def restore(self, snapshots: Sequence[State]) -> None:
        (state,) = snapshots
        self.load_state_dict(state)


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        (torch.cuda.manual_seed if on_gpu else torch.default_generator.manual_seed)(seed)
        yield
