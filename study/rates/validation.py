"""A user's validation batches, and how the model is run and scored on them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from study.dropout.calling import logits_of, stacked, tensors
from study.rates.batches import call_on_batch, map_tensors, targets_of
from study.rates.losses import DefaultLoss
from study.rates.mistakes import check_can_be_reread

Forward = Callable[[Any, Any], Any]
"""A function from the model and a batch to the outputs that the loss reads."""
Loss = Callable[[Any, Any], Tensor]
"""A function from outputs, with samples along a new first axis, and targets to the mean NLL."""


class Validation:
    """An endless cycle of held-out batches. `RateOptimizer` describes the arguments."""

    def __init__(
        self,
        model: nn.Module,
        batches: Iterable[Any],
        forward: Forward | None,
        nll: Loss | None,
        repeat_rows: bool,
        shift_labels: bool | None,
    ) -> None:
        check_can_be_reread(batches)
        self._model, self._batches, self._repeat_rows = model, batches, repeat_rows
        self._forward, self._nll = forward, nll
        self._default_loss = DefaultLoss(model, batches, shift_labels)
        self._remaining: Iterator[Any] | None = None
        self.position = 0
        """The number of batches that have been read since the cycle last started over."""

    def next_batch(self) -> Any:
        """Return the next batch, and start over after the last."""
        if self._remaining is None:
            self._remaining = islice(self._batches, self.position, None)
        batch = next(self._remaining, None)
        if batch is None:
            self._remaining, self.position = iter(self._batches), 0
            batch = next(self._remaining, None)
        if batch is None:
            raise ValueError("heldout has no batch.")
        self.position += 1
        return batch

    def seek(self, position: int) -> None:
        """Start over, and skip this many batches."""
        self._remaining, self.position = None, position

    def samples(self, batch: Any, count: int) -> Any:
        """Return the outputs of `count` passes, along a new first axis."""
        if not self._repeat_rows:
            return stacked([self._outputs(batch) for _ in range(count)])
        *inputs, targets = batch
        repeated = map_tensors(lambda rows: torch.cat([rows] * count), inputs)
        outputs = self._outputs((*repeated, targets))
        return map_tensors(lambda rows: torch.unflatten(rows, 0, (count, -1)), outputs)

    def loss(self, samples: Any, batch: Any) -> Tensor:
        """Return the mean NLL of the batch, given what `samples` returned for it."""
        if self._nll is None:
            return self._default_loss(samples, batch)
        targets = _whole_targets(batch)
        return self._nll(samples, batch if targets is None else targets)

    def _outputs(self, batch: Any) -> Any:
        if self._forward is not None:
            outputs = self._forward(self._model, batch)
        else:
            outputs = call_on_batch(self._model, batch)
            has_several_targets = len(tensors(_whole_targets(batch))) > 1
            if self._nll is None or not has_several_targets:
                outputs = logits_of(outputs)
        return self._default_loss.as_logits(outputs) if self._nll is None else outputs

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the iterator, which cannot be pickled. `position` restores it."""
        return vars(self) | {"_remaining": None}


def _whole_targets(batch: Any) -> Any:
    return batch[-1] if isinstance(batch, tuple | list) else targets_of(batch)
