"""Trains a stack in a plain loop. A member leaves it when it ends, diverges or is pruned."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor

from datamodules.core.datamodule import Batch, DataModule
from datamodules.core.descriptions import Input
from datamodules.core.devices import choose_device
from datamodules.core.seeding import Member
from datamodules.core.transfer import CPU, sent
from study.core.rules import RULES
from study.core.specs import NetworkSpec
from study.dropout.maths import Masks
from study.engines.checks import History, Losses, OnStep, State, validate, validation_steps
from study.engines.rate_settings import scheduled_logits
from study.engines.sampling import Evaluator
from study.engines.stack.blocks import Block, blocks
from study.engines.stack.checkpoints import from_checkpoint, to_checkpoint
from study.engines.stack.compiled import CompiledMlpStack, CompiledSteps, obstacle
from study.engines.stack.network import MlpStack
from study.engines.stack.step import TorchSteps
from study.models import mlp


@dataclass(frozen=True)
class OneMember:
    """A stack of one, with the shapes of an ordinary network."""

    stack: MlpStack

    def __call__(self, x: Tensor, masks: Masks) -> Tensor:
        return self.stack.forward(x[None], masks)[0].T

    def samples(self, x: Tensor, masks: Masks, count: int) -> Iterator[Tensor]:
        """Yield the outputs of so many passes in a row."""
        return (outputs[0].T for outputs in self.stack.samples(x[None], masks, count))

    def noise_for(self, purpose: str) -> AbstractContextManager[None]:
        return self.stack.noise_for(purpose)

    def features(self, x: Tensor) -> Tensor:
        return self.stack.features(x[None])[0].T


class _Training:
    """A stack in training, with the histories of its members."""

    def __init__(
        self,
        stack: MlpStack,
        spec: NetworkSpec,
        data: DataModule,
        rule: str,
        histories: Sequence[History],
    ) -> None:
        self.stack, self.spec, self.data, self.rule = stack, spec, data, rule
        self.histories, self.device = histories, stack.weights.device
        self.active = list(range(len(histories)))
        """The places in `histories` of the members that are still in the stack."""
        if RULES[rule].scheduled:
            stack.logits.data.copy_(self._logits_after([-1])[:, 0])
        self.steps: CompiledSteps | TorchSteps
        if isinstance(stack, CompiledMlpStack):
            self.steps = CompiledSteps(stack, spec, rule, data.train_targets)
        else:
            self.steps = TorchSteps(stack, spec, rule, data.train_targets)
        if self.device != CPU:
            stack.draw_training_masks_on(self.device)
        self._loss_sums, self._loss_steps = torch.zeros_like(stack.logits[:, 0]), 0

    def take_steps(self, block: Block) -> None:
        """Train on a block of all members' batches. Nothing here waits for a GPU."""
        logits = None
        if RULES[self.rule].scheduled:
            logits = self._logits_after(block.steps)
        heldout = self._of_active(block.heldout) if block.heldout else None
        active_block = Block(block.steps, self._of_active(block.train), heldout, logits)
        self._loss_sums += self.steps(active_block)
        self._loss_steps += len(block.steps)

    def may_have_diverged(self) -> bool:
        """Return whether a loss is not finite. A GPU is not waited for, so there it is False."""
        return self.device == CPU and not math.isfinite(self._loss_sums.sum())

    def check(self, step: int, is_due: bool) -> None:
        """Validate the members if that is due, and let those leave whose training has ended."""
        stack, refit = self.stack, self.data.loading.refit
        losses = [Losses(None if refit else math.nan)] * len(self.active)
        if is_due and not refit:
            scales = [self.data.target_scales[index] for index in self.active]
            batches = map(self._of_active, self.data.val_dataloader())
            losses = validate(Evaluator(stack, self.device), batches, self.spec, self.rule, scales)
        state = stack.state_dict()
        rates = state["logits"].cpu().double().sigmoid().tolist()
        is_finite = (stack.weights.isfinite().all(1) & stack.logits.isfinite().all(1)).tolist()
        for place, loss_sum in enumerate(self._loss_sums.tolist()):
            history = self.histories[self.active[place]]
            history.add_loss(loss_sum, self._loss_steps)
            if is_due or not is_finite[place]:
                own_state = {name: values[place] for name, values in state.items()}
                history.add(step, losses[place], rates[place], own_state, is_finite[place])

        staying = [p for p, index in enumerate(self.active) if not self.histories[index].ended]
        if len(staying) < len(self.active):
            self.active = [self.active[place] for place in staying]
            stack.keep(staying)
            self.steps.keep(staying)
        self._loss_sums, self._loss_steps = torch.zeros_like(stack.logits[:, 0]), 0

    def _logits_after(self, steps: Sequence[int]) -> Tensor:
        """Return a scheduled rule's logits, (members, steps, layers), on the stack's device."""
        given = [self.histories[index].start_rates for index in self.active]
        rates = torch.tensor(given, dtype=torch.float64)
        path = scheduled_logits(self.rule, self.spec.settings, rates, steps)
        return sent(path.to(self.stack.logits.dtype), self.device)

    def _of_active(self, batch: Batch) -> Batch:
        x, y = batch
        if len(self.active) < len(self.histories):
            x, y = x[self.active], y[self.active]
        return sent(x, self.device), sent(y, self.device)


def layer_names(spec: NetworkSpec, example: Input) -> tuple[str, ...]:
    """Return the name of each rate of the MLP."""
    return mlp.layer_names(spec.hidden)


def train(
    spec: NetworkSpec,
    data: DataModule,
    rule: str,
    histories: Sequence[History],
    on_step: OnStep,
    saves: object,
) -> tuple[str, str | None]:
    """Train a member of one stack for each history, and fill those in.

    It saves no state to resume from: a stack takes seconds, and is simply trained again.

    Returns:
        The engine's name, and the reason if the C step could not be used.
    """
    starts = [history.start_rates for history in histories]
    grid = data.target_steps if spec.has_floor else None
    stack, why_not_c = _build(spec, data.input, data.members, starts, grid)
    training = _Training(stack, spec, data, rule, histories)
    due = validation_steps(spec, histories)
    heldout = spec.settings.heldout if rule == "heldout" else None
    for block in blocks(data, heldout, due, stack.weights.numel()):
        training.take_steps(block)
        step = block.steps.stop
        on_step(step)
        if step in due or training.may_have_diverged():
            training.check(step, step in due)
        if not training.active:
            break
    for history in histories:
        if history.state:
            history.state = to_checkpoint(history.state, stack.layout)
    name = "stack-c" if isinstance(stack, CompiledMlpStack) else "stack-torch"
    return name, f"The C step is off: {why_not_c}." if why_not_c else None


def load(spec: NetworkSpec, example: Input, member: Member, state: State | None) -> OneMember:
    """Return a network with the weights of a checkpoint, or else with its initial ones."""
    rates = [0.1] * len(layer_names(spec, example))
    grid = [0.0] if spec.has_floor else None
    stack, _ = _build(spec, example, [member], [rates], grid)
    if state is not None:
        parts = from_checkpoint(state, stack.layout)
        stack.load_state_dict({name: values[None] for name, values in parts.items()})
    return OneMember(stack)


def _build(
    spec: NetworkSpec,
    example: Input,
    members: Sequence[Member],
    rates: list[list[float]],
    grid: list[float] | None,
) -> tuple[MlpStack, str | None]:
    """Return a new stack, and the reason if it was meant to run in C and cannot."""
    settings, device = spec.settings, choose_device(spec.device)
    layout = mlp.Layout.of(spec, example)
    why_not_c = obstacle(layout.widths, device) if settings.train.compiled else None
    kind = CompiledMlpStack if settings.train.compiled and not why_not_c else MlpStack
    start_rates = torch.tensor(rates, dtype=torch.float64)
    grid_steps = torch.tensor(grid) if grid else None
    stack = kind(members, layout, start_rates, settings.temperature, grid_steps)
    return stack.to(device), why_not_c
