"""Learns a converted model's rates inside a Lightning training."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, Timer
from torch import nn
from torch.optim import Optimizer

from study.adapters.counting import count_targets, needs_counting
from study.dropout.calling import logits_of
from study.dropout.layers import dropout_layers
from study.rates.batches import call_on_batch
from study.rates.mistakes import check_can_be_reread
from study.rates.optimizer import RateOptimizer


class LearnRates(Callback):
    """A Lightning callback that learns a converted model's dropout rates.

    It runs a `RateOptimizer` on the LightningModule, whose loss should be a mean NLL. The Trainer
    supplies `steps`, the precision and the checkpoints. Under the paper's objective, or with a
    `length_scale`, `targets` is counted from the training loader and the callback adds the KL term,
    so keep that out of your loss.

    Args:
        length_scale: The prior's length scale, which sets the strength of the weight decay. Under
            the paper's objective it is 1 by default. The held-out rule decays no weight unless it
            is given.
        heldout: A loader or a list of validation batches, which go through the module's `forward`,
            or through its one converted child if it has no `forward`. With them the rates follow
            the held-out rule, and without them the paper's objective.
        **options: Any further arguments of `RateOptimizer`.

    Example:
        >>> import lightning
        >>> import torch
        >>> from study import LearnRates, convert, dropout_rates
        >>> class Classifier(lightning.LightningModule):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.network = convert(torch.nn.Linear(8, 2))
        ...
        ...     def training_step(self, batch):
        ...         return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])
        ...
        ...     def configure_optimizers(self):
        ...         return torch.optim.Adam(self.parameters())
        >>> batches = [(torch.randn(32, 8), torch.randint(2, (32,))) for _ in range(8)]
        >>> model, callback = Classifier(), LearnRates(heldout=batches[6:])
        >>> trainer = lightning.Trainer(max_epochs=2, callbacks=[callback], barebones=True)
        >>> trainer.fit(model, torch.utils.data.DataLoader(batches[:6], batch_size=None))
        >>> list(dropout_rates(model))
        ['network']
    """

    def __init__(
        self,
        length_scale: float | None = None,
        *,
        heldout: Iterable[Any] | None = None,
        **options: Any,
    ) -> None:
        RateOptimizer.check_options(options)
        self._heldout = heldout
        self._options: dict[str, Any] = options | {"length_scale": length_scale}
        self._saved: dict[str, Any] = {}
        self._first_in_batch: Optimizer | None = None
        self._switches: list[nn.Module] = []
        self.optimizer: RateOptimizer | None = None
        """The `RateOptimizer`, or None until a training has reached its first batch."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.optimizer is not None and trainer.global_step and not self._saved:
            self._saved = self.optimizer.state_dict()  # A further `fit` goes on from the last.
        self.optimizer = None
        if not needs_counting(self._heldout, self._options):
            self._make_optimizer(trainer, module, self._options.get("targets"))

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, index: int) -> None:
        if self.optimizer is None:  # Only a batch shows how many targets there are in a row.
            targets = count_targets(trainer.train_dataloader, batch, module.device)
            self._make_optimizer(trainer, module, targets)
        self._first_in_batch = None
        # A pretrained or frozen part comes in evaluation mode, which hides its rates from the loss.
        for part in self._switches:
            part.training = True

    def on_before_optimizer_step(
        self, trainer: Trainer, module: LightningModule, optimizer: Optimizer
    ) -> None:
        """Step the rates once per batch, however many optimisers and evaluations there are."""
        assert self.optimizer
        if self._first_in_batch is None:
            self._first_in_batch = optimizer
            self.optimizer.step(self._loss_scale(trainer, optimizer))
            return
        if optimizer is self._first_in_batch:  # L-BFGS evaluates the loss again and again.
            self.optimizer.add_kl_gradient(self._loss_scale(trainer, optimizer))
        self.optimizer.adam.zero_grad()  # Otherwise this optimiser would move the rates.

    def state_dict(self) -> dict[str, Any]:
        return self._saved if self.optimizer is None else self.optimizer.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = state_dict

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what belongs to one Trainer, such as the logging methods that it attaches."""
        state = {
            name: value for name, value in vars(self).items() if name not in ("log", "log_dict")
        }
        return state | {"optimizer": None, "_switches": [], "_first_in_batch": None}

    def _make_optimizer(
        self, trainer: Trainer, module: LightningModule, targets: float | None
    ) -> None:
        options: dict[str, Any] = {"autocast": trainer.precision_plugin.forward_context}
        if "steps" not in self._options:
            options["steps"] = _planned_steps(trainer)
        if type(module).forward is LightningModule.forward:
            options["forward"] = _call_only_network
        options |= {name: value for name, value in self._options.items() if value is not None}
        options["targets"] = targets
        heldout = None if self._heldout is None else _AsInValidation(self._heldout, trainer)
        self.optimizer = RateOptimizer(module, heldout, **options)
        if self._saved:
            self.optimizer.load_state_dict(self._saved)
            self._saved = {}
        learning = [each for each in dropout_layers(module).values() if each.logit.requires_grad]
        self._switches = [*learning, *(each.switch for each in learning if each.switch is not None)]

    def _loss_scale(self, trainer: Trainer, optimizer: Optimizer) -> float | None:
        """Return the factor that the weights' gradients carry, and scale the logits' to match."""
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
class _AsInValidation:
    """Held-out batches with the precision, the device and the hooks that validation batches get."""

    batches: Iterable[Any]
    trainer: Trainer

    def __post_init__(self) -> None:
        check_can_be_reread(self.batches)

    def __iter__(self) -> Iterator[Any]:
        return map(self._prepared, self.batches)

    def _prepared(self, batch: Any) -> Any:
        trainer, module = self.trainer, self.trainer.lightning_module
        datamodule = trainer.datamodule  # type: ignore[attr-defined]
        default = LightningDataModule.on_before_batch_transfer
        has_hook = getattr(type(datamodule), "on_before_batch_transfer", default) is not default
        was_training = module.training
        # A hook augments only `if self.trainer.training`, or `if self.training`.
        trainer.validating, module.training = True, False
        try:
            batch = trainer.precision_plugin.convert_input(batch)
            batch = (datamodule if has_hook else module).on_before_batch_transfer(batch, 0)
            return trainer.strategy.batch_to_device(batch)
        finally:
            trainer.training, module.training = True, was_training


def _planned_steps(trainer: Trainer) -> int | None:
    """Return the training's number of steps, or None if it may end at any time."""
    callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
    if any(isinstance(callback, EarlyStopping | Timer) for callback in callbacks):
        return None
    steps = trainer.estimated_stepping_batches
    return int(steps) if 0 < steps < math.inf else None


def _call_only_network(module: nn.Module, batch: Any) -> Any:
    """Call the one converted child of a module that has no `forward` of its own."""
    converted = [child for child in module.children() if dropout_layers(child)]
    if len(converted) != 1:
        raise ValueError("With heldout, the module needs a forward that gives logits or means.")
    return logits_of(call_on_batch(converted[0], batch))
