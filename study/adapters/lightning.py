"""Learns a converted model's rates inside a Lightning training."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, Timer
from torch import nn
from torch.optim import Optimizer

from study.adapters.counting import count_targets
from study.dropout.calling import logits_of
from study.dropout.layers import dropout_layers
from study.rates.batches import call_on_batch
from study.rates.optimizer import RateOptimizer


class LearnRates(Callback):
    """Runs a `RateOptimizer` on the LightningModule, whose loss should be a mean NLL.

    The Trainer supplies `steps`, and `targets` is counted from the training loader, so the KL term
    is always added.

    Args:
        length_scale: The prior's length scale, which sets the strength of the weight decay.
        heldout: Validation batches, which go through the module's `forward`. Without them the rates
            follow the paper's objective.
        options: Any further arguments of `RateOptimizer`.
    """

    def __init__(
        self, length_scale: float = 1.0, *, heldout: Iterable[Any] | None = None, **options: Any
    ) -> None:
        RateOptimizer.check_options(options)
        self._heldout = heldout
        self._options: dict[str, Any] = options | {"length_scale": length_scale}
        self._saved: dict[str, Any] = {}
        self._is_due = False
        self._switches: list[nn.Module] = []
        self.optimizer: RateOptimizer | None = None
        """It is made at the start of a training."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        # The targets are counted once a batch shows how many there are in a row.
        options: dict[str, Any] = {
            "targets": math.inf,
            "autocast": trainer.precision_plugin.forward_context,
        }
        if "steps" not in self._options:
            options["steps"] = _planned_steps(trainer)
        if type(module).forward is LightningModule.forward:
            options["forward"] = _call_only_network
        heldout = None if self._heldout is None else _AsInTraining(self._heldout, trainer)
        given = {name: value for name, value in self._options.items() if value is not None}
        if self.optimizer is not None and trainer.global_step and not self._saved:
            self._saved = self.optimizer.state_dict()  # A further `fit` goes on from the last.
        self.optimizer = RateOptimizer(module, heldout, **options | given)
        if self._saved:
            self.optimizer.load_state_dict(self._saved)
            self._saved = {}
        learning = [each for each in dropout_layers(module).values() if each.logit.requires_grad]
        self._switches = [*learning, *(each.switch for each in learning if each.switch is not None)]

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, index: int) -> None:
        assert self.optimizer
        self._is_due = True  # Once per batch, however many optimisers there are.
        # A pretrained or frozen part comes in evaluation mode, which hides its rates from the loss.
        for part in self._switches:
            part.training = True
        if self.optimizer.targets == math.inf:
            self.optimizer.targets = count_targets(trainer.train_dataloader, batch, module.device)

    def on_before_optimizer_step(
        self, trainer: Trainer, module: LightningModule, optimizer: Optimizer
    ) -> None:
        assert self.optimizer
        if self._is_due:
            self._is_due = False
            self.optimizer.step(self._loss_scale(trainer, optimizer))

    def state_dict(self) -> dict[str, Any]:
        return self._saved if self.optimizer is None else self.optimizer.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = state_dict

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what belongs to one Trainer, such as the methods that it lends to callbacks."""
        state = {
            name: value for name, value in vars(self).items() if name not in ("log", "log_dict")
        }
        return state | {"optimizer": None, "_switches": []}

    def _loss_scale(self, trainer: Trainer, optimizer: Optimizer) -> float | None:
        """Return the factor that the weights' gradients carry, and give the logits' that too."""
        assert self.optimizer
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        if scaler is None:
            return None
        scale = float(scaler.get_scale())
        # Lightning has unscaled the gradients that the optimiser holds, unless it is a fused one.
        if optimizer.defaults.get("fused"):
            return scale
        held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
        for logit in self.optimizer.logits:
            if logit not in held and logit.grad is not None:
                logit.grad /= scale
        return 1.0


@dataclass
class _AsInTraining:
    """Gives batches the device and the precision that the Trainer gives training batches."""

    batches: Iterable[Any]
    trainer: Trainer

    def __post_init__(self) -> None:
        if isinstance(self.batches, Iterator):
            raise TypeError("heldout is read many times, so it must be a loader or a list.")

    def __iter__(self) -> Iterator[Any]:
        for batch in self.batches:
            converted = self.trainer.precision_plugin.convert_input(batch)
            yield self.trainer.strategy.batch_to_device(converted)


def _planned_steps(trainer: Trainer) -> int | None:
    """Return None where the training may end at any time, so that no schedule would fit it."""
    callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
    if any(isinstance(callback, EarlyStopping | Timer) for callback in callbacks):
        return None
    steps = trainer.estimated_stepping_batches
    return int(steps) if 0 < steps < math.inf else None


def _call_only_network(module: nn.Module, batch: Any) -> Any:
    """Many modules have no `forward`, and call their one network in `training_step`."""
    converted = [child for child in module.children() if dropout_layers(child)]
    if len(converted) != 1:
        raise ValueError("With heldout, the module needs a forward that gives logits or means.")
    return logits_of(call_on_batch(converted[0], batch))
