"""Any network built with a dropout factory, as a stack of one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from datamodules.precision import autocast
from datamodules.seeding import Member
from study.dropout.layers import (
    ConcreteDropout,
    FixedDropout,
    Granularity,
    Layer,
    dropout_layers,
    dropout_rates,
    kl_divergence,
)
from study.dropout.maths import Masks
from study.dropout.sampling import forcing
from study.models.stack import Stack, State

DropoutFactory = Callable[[Layer], nn.Module]
"""Wraps a layer whose input is to be dropped."""

Architecture = Callable[[DropoutFactory], nn.Module]


def layer_names(architecture: Architecture) -> tuple[str, ...]:
    with torch.device("meta"):
        return tuple(dropout_layers(architecture(FixedDropout)))


class SingleStack(Stack):
    """The network maps (rows, ...) to (rows, outputs, ...).

    Each forward pass seeds its masks by its number in the current stream, so the random state to
    save is one counter, and the caller's own random state is left alone.
    """

    def __init__(
        self,
        member: Member,
        architecture: Architecture,
        rates: Sequence[float],
        temperature: float,
        per: Granularity,
        mixed: bool,
    ) -> None:
        super().__init__()
        self.member, self.mixed = member, mixed
        factory: DropoutFactory = partial(FixedDropout, p=0.0, per=per)
        if any(rates):
            factory = partial(ConcreteDropout, temperature=temperature, per=per)
        with _seeded(member.seed_for("weights"), torch.device("cpu")):
            self.network = architecture(factory)
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        layers = dropout_layers(self.network)
        self.layers = tuple(layers)
        self._logits = [layer.logit for layer in layers.values() if any(rates)]
        for logit, rate in zip(self._logits, rates, strict=False):
            logit.data.fill_(torch.tensor(rate, dtype=torch.float64).logit())
        self.purpose, self.drawn = "training masks", 0

    def forward(self, x: Tensor, masks: Masks) -> Tensor:
        seed = self.member.seed_for(f"{self.purpose} {self.drawn}")
        self.drawn += 1
        with _seeded(seed, x.device), forcing(self.network, masks), autocast(x.device, self.mixed):
            outputs: Tensor = self.network(x[0])
        outputs = outputs.transpose(0, 1).to(x.dtype, memory_format=torch.contiguous_format)
        return outputs.reshape(1, len(outputs), -1)

    def rates(self) -> Tensor:
        return torch.tensor([list(dropout_rates(self.network).values())], dtype=torch.float64)

    def kl(self, length_scale: float) -> Tensor:
        return kl_divergence(self.network, length_scale)[None]

    def weight_parameters(self) -> list[nn.Parameter]:
        logits = set(map(id, self._logits))
        return [parameter for parameter in self.parameters() if id(parameter) not in logits]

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
