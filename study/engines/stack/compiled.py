"""An MlpStack that predicts and trains through mlp.c."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from study.dropout.maths import Masks
from study.engines.stack import library
from study.engines.stack.network import MlpStack
from study.engines.stack.noise import logistic_table

# Above this many weights a member leaves the cache, and torch's threads pay off.
_MOST_WEIGHTS_WITH_THREADS = 100_000


def suits(weights: int, device: torch.device) -> bool:
    """Whether the compiled path can, and should, train members of this size here."""
    return (
        device.type == "cpu"
        and torch.get_default_dtype() == torch.float32
        and (torch.get_num_threads() == 1 or weights <= _MOST_WEIGHTS_WITH_THREADS)
        and library.load() is not None
    )


class CompiledMlpStack(MlpStack):
    def forward(self, x: Tensor, masks: Masks) -> Tensor:
        if torch.is_grad_enabled():
            return super().forward(x, masks)
        outputs = torch.empty(len(x), self.shapes[-1][0] + self.sizes[-1], x.shape[1])
        self._call("predict", self._batch(x), library.MASKS[masks], outputs.data_ptr())
        return outputs

    def train_step(
        self,
        step: library.Step,
        batch: tuple[Tensor, Tensor],
        heldout: tuple[Tensor, Tensor] | None,
    ) -> None:
        self._call("train_step", step, self._batch(*batch), heldout and self._batch(*heldout))

    def _call(self, function: str, *arguments: Any) -> None:
        stack = library.Stack(
            members=len(self.members),
            layers=len(self.layers),
            free_outputs=self.sizes[-1],
            silu={"relu": False, "silu": True}[self.activation],
            widths=self._widths.data_ptr(),
            weights=self.weights.data_ptr(),
            logits=self.logits.data_ptr(),
            streams=self.noise.addresses.data_ptr(),
            logistic=logistic_table(torch.float32, torch.device("cpu")).data_ptr(),
            temperature=self.temperature,
        )
        if not getattr(library.load(), function)(stack, *arguments):
            raise MemoryError("The network and batch do not fit in memory.")

    def _batch(self, x: Tensor, y: Tensor | None = None) -> library.Batch:
        # C trusts these sizes and types, so they are checked here.
        assert (x.dtype, len(x), x.shape[2]) == (
            torch.float32,
            len(self.members),
            self.shapes[0][1],
        )
        x = x.contiguous()
        batch = library.Batch(rows=x.shape[1], x=x.data_ptr())
        if y is not None:
            assert y.shape == x.shape[:2]
            y = y.contiguous()
            setattr(batch, {torch.float32: "values", torch.int64: "labels"}[y.dtype], y.data_ptr())
        batch.tensors = x, y  # They must outlive the call.
        return batch

    @cached_property
    def _widths(self) -> Tensor:
        return torch.tensor([self.shapes[0][1], *(rows for rows, _ in self.shapes)]).int()
