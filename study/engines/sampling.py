"""Runs a trained network on validation or test examples, in passes that suit the device."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple, Protocol, runtime_checkable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from datamodules.core.datamodule import Batch
from datamodules.core.precision import autocast
from datamodules.core.transfer import sent
from study.dropout.maths import Masks
from study.dropout.memory import activation_budget, largest_activation
from study.dropout.prefix import is_observable, passes_sharing_prefix
from study.engines.quick_masks import QuickMasks
from study.models.network import Network
from study.models.pretrained import FineTuned

_MOST_EXAMPLES = 1024
"""The most examples in one pass. More gain nothing, and each also has predictions to score."""


class Sampler(Protocol):
    """A network that draws the masks it is told to, from a named stream."""

    def __call__(self, x: Tensor, masks: Masks, /) -> Tensor:
        """Map inputs (rows, ...) to outputs (rows, outputs, ...), under this kind of mask."""

    def noise_for(self, purpose: str) -> AbstractContextManager[None]:
        """Return a context in which masks come from the start of the stream with this name."""

    def features(self, x: Tensor) -> Tensor:
        """Return what its last layer reads with dropout off, (rows, features, ...)."""


@runtime_checkable
class DrawsManySamples(Protocol):
    """A network with a faster way to many samples than one pass for each, as the stack has."""

    def samples(self, x: Tensor, masks: Masks, count: int) -> Iterator[Tensor]: ...


class Capacity(NamedTuple):
    """How many examples of one shape a pass of a network takes."""

    shape: tuple[int, ...]
    examples: int | None
    """The number of examples, or None if rows affect each other and batches must stay whole."""


_capacities: WeakKeyDictionary[Network, Capacity] = WeakKeyDictionary()


class Evaluator:
    """A sampler of a network's outputs. Make a new one whenever the rates have changed.

    Args:
        network: The network, stack or estimator to run.
        device: The device that it is on.
        mixed: Whether to turn mixed precision on for each pass. Otherwise the caller's holds.
        batched: Whether to fill each pass with examples and samples. The masks then depend on the
            device's memory. Otherwise each sample is one pass over the batch as given.
        quick_masks: Whether to draw `QuickMasks`, and not those of the layers themselves.
    """

    def __init__(
        self,
        network: Sampler,
        device: torch.device,
        *,
        mixed: bool = False,
        batched: bool = True,
        quick_masks: bool = True,
    ) -> None:
        self.network, self.device, self.mixed = network, device, mixed
        self._quick_masks: QuickMasks | None = None
        self._own_sampler = network if isinstance(network, DrawsManySamples) else None
        self._is_batched = False
        # A table's batches are large already, and its MLP draws the masks of the stack engine.
        if isinstance(network, Network) and network.spec.info.layout != "rows":
            # Each batch of texts is padded to a length of its own.
            self._is_batched = batched and network.spec.info.layout != "text"
            self._quick_masks = QuickMasks(network) if quick_masks else None

    def batches(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the same examples in the same order, in batches that fill a pass."""
        if not self._is_batched:
            yield from batches
            return
        groups = groupby(batches, lambda batch: [part.shape[1:] for part in batch])
        for alike in (group for _, group in groups):
            first = next(alike)
            size = self._examples_per_pass(first[0])
            stream = chain([first], alike)
            yield from stream if size is None else _resized(stream, size)

    def on_device(self, tensor: Tensor) -> Tensor:
        """Return the tensor on the network's device, without waiting for the copy."""
        return tensor if tensor.device == self.device else sent(tensor, self.device)

    def samples(self, x: Tensor, masks: Masks, count: int) -> Iterator[Tensor]:
        """Yield the outputs for a batch on the device, under `count` draws of the masks."""
        if self._own_sampler:
            yield from self._own_sampler.samples(x, masks, count)
            return
        network = self.network
        if not isinstance(network, Network):
            yield from (self.run(x, masks) for _ in range(count))
            return
        # A user's dropout may share one mask among the rows of a batch.
        room = 1 if _is_users(network) else (self._examples_per_pass(x) or 1) // len(x)
        together = max(size for size in range(1, max(1, room) + 1) if count % size == 0)
        repeated = torch.cat([x] * together) if together > 1 else x
        run = partial(self.run, repeated, masks)
        verify = _is_users(network) or bool(network.spec.code.pretrained)
        for outputs in passes_sharing_prefix(network.network, run, count // together, verify):
            yield from outputs.chunk(together)

    def run(self, x: Tensor, masks: Masks) -> Tensor:
        """Make one forward pass."""
        with ExitStack() as contexts:
            if self.mixed:
                contexts.enter_context(autocast(self.device, True))
            if self._quick_masks and masks == "bernoulli":
                contexts.enter_context(self._quick_masks.installed())
                if isinstance(tuned := getattr(self.network, "network", None), FineTuned):
                    contexts.enter_context(tuned.skipping_unread_tokens())
            return self.network(x, masks)

    def _examples_per_pass(self, x: Tensor) -> int | None:
        """Return how many such examples fill a pass, or None if batches must stay as they are.

        Only the first shape that a network sees is measured.
        """
        network = self.network
        if not self._is_batched or not isinstance(network, Network):
            return None
        if network not in _capacities:
            with torch.no_grad(), network.noise_for("measuring"):
                examples = self._measure(network, self.on_device(x[:1]))
            _capacities[network] = Capacity(x.shape[1:], examples)
        capacity = _capacities[network]
        return capacity.examples if capacity.shape == x.shape[1:] else None

    def _measure(self, network: Network, example: Tensor) -> int | None:
        if not is_observable(network) or (_is_users(network) and self._rows_interact(example)):
            return None
        _, size = largest_activation(network, partial(self.run, example, "off"))
        return min(max(1, activation_budget(self.device) // size), _MOST_EXAMPLES)

    def _rows_interact(self, example: Tensor) -> bool:
        """Return whether a row's output depends on its neighbour, as under batch statistics."""
        neighbours = example, (example == 0).to(example.dtype)
        first, second = (self.run(torch.cat([example, each]), "off")[0] for each in neighbours)
        return not torch.equal(first, second)


def _is_users(network: Network) -> bool:
    return bool(network.spec.code.model or network.spec.code.method)


def _resized(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Cut and join batches of like examples, so that all but the last have this size."""
    pieces: list[Batch] = []
    missing = size
    for x, y in batches:
        while len(x):
            pieces.append((x[:missing], y[:missing]))
            x, y = x[missing:], y[missing:]
            missing -= len(pieces[-1][0])
            if not missing:
                yield _joined(pieces)
                pieces, missing = [], size
    if pieces:
        yield _joined(pieces)


def _joined(pieces: list[Batch]) -> Batch:
    if len(pieces) == 1:
        return pieces[0]
    return torch.cat([x for x, _ in pieces]), torch.cat([y for _, y in pieces])
