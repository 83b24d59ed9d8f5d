"""Learns a converted model's rates inside a user's own Lightning training."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from study.dropout.calling import logits_of
from study.dropout.layers import dropout_layers
from study.dropout.maths import logit_bounds
from study.rates.batches import forward, rows_of, targets_of, targets_per_row
from study.rates.elbo import ElboRates
from study.rates.heldout import HeldoutRates
from study.rates.losses import Kind, combined_nll, has_classes_last, kind_of, predicts_next
from study.rates.stepping import HeldoutStep, rising_from

_LONG_TRAINING = 2_000  # Steps. A Trainer's limit is often far beyond where it will stop.
_MOST_BATCHES = 1_000  # That are read to tell classes from numbers.


class LearnRates(HeldoutRates):
    """Adds KL / N to the gradient, and steps the rates with an Adam of their own.

    The module's loss should be a mean NLL. Its optimiser may hold the logits, but never moves them.

    Args:
        length_scale: The prior's, which sets the weight penalty.
        heldout: Validation batches: tuples that end in the targets, or dicts. The rates then learn
            from these, through the module's `forward`, as in `concrete-heldout`. Without them
            they follow the paper's objective.
        nll: The loss of stacked samples and targets for `heldout`. The default takes classes
            or numbers.
        lr: The learning rate of the logits.
        every: Weight steps per held-out step.
        samples: Samples per held-out step.
        targets: N. By default, the training rows times the labelled targets of one.
        noise: What stands in for the masks in a held-out step, as in the key `heldout.noise`.
    """

    masks = "relaxed"  # Under true masks a logit has no part in the loss, which DDP refuses.

    def __init__(
        self,
        length_scale: float = 1.0,
        *,
        heldout: Iterable[Any] | None = None,
        nll: Callable[[Tensor, Any], Tensor] | None = None,
        lr: float = 0.05,
        every: int = 4,
        samples: int = 8,
        targets: int | None = None,
        noise: Literal["gaussian", "relaxed"] = "gaussian",
    ) -> None:
        if every < 1 or samples < 2 or (targets is not None and targets < 1):
            raise ValueError("LearnRates needs every >= 1, samples >= 2 and targets >= 1.")
        if noise not in ("gaussian", "relaxed"):
            raise ValueError(f"noise must be 'gaussian' or 'relaxed', not {noise!r}.")
        bounds = logit_bounds(0, 0.9) if noise == "gaussian" else logit_bounds(0.0001, 0.7)
        super().__init__(
            length_scale=length_scale,
            targets=targets,
            lr=lr,
            batches=self._endless,
            nll=nll or self._combined_nll,
            step=HeldoutStep(noise, samples, every, lr, bounds, 0),
        )
        self._heldout = heldout
        self._kind: Kind | None = None
        self._tokens: tuple[bool, bool] | None = None
        """Whether the outputs have their classes last, and whether each predicts the next label."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        super().on_train_start(trainer, module)
        learning = [each for each in dropout_layers(module).values() if each.logit.requires_grad]
        self._switches = [*learning, *(each.switch for each in learning if each.switch is not None)]
        if self._heldout is not None and self.step.noise == "gaussian":
            steps = trainer.estimated_stepping_batches  # -1 or infinite if it is not known.
            known = int(steps) if 0 <= steps < _LONG_TRAINING else _LONG_TRAINING
            self.step = replace(self.step, rising_from=rising_from(known))

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, index: int) -> None:
        super().on_train_batch_start(trainer, module, batch, index)
        # A pretrained or frozen part comes in evaluation mode, which hides its rates from the loss.
        for part in self._switches:
            part.training = True
        if self.targets is None:
            each = torch.tensor(float(targets_per_row(targets_of(batch))), device=module.device)
            self.targets = rows_of(trainer.train_dataloader) * float(trainer.strategy.reduce(each))

    def update_rates(self, trainer: Trainer, module: LightningModule) -> None:
        if self._heldout is not None:
            return super().update_rates(trainer, module)
        if self.steps == 0 and all(logit.grad is None for logit in self.logits):
            raise ValueError(
                "The loss depends on no rate. Does training_step use the converted network, in "
                "training mode and with gradients?"
            )
        return ElboRates.update_rates(self, trainer, module)

    def outputs(self, module: LightningModule, batch: Any, count: int) -> Tensor:
        """One pass each, since a user's rows need not lie along the first axis."""
        if (y := targets_of(batch)) is None and self.nll == self._combined_nll:
            raise ValueError(
                "heldout needs targets: as a tuple's last part, or in a dict as labels, label, "
                "targets, target or y."
            )
        outputs = [forward(_network(module), batch) for _ in range(count)]
        if self._tokens is None and self.nll == self._combined_nll:
            last = has_classes_last(outputs[0], y)
            self._tokens = last, last and y.ndim == 2 and predicts_next(outputs[0], batch, y)
        return torch.stack([logits_of(output) for output in outputs])

    def loss(self, samples: Tensor, batch: Any) -> Tensor:
        raw = self.nll != self._combined_nll and not isinstance(batch, Mapping)
        return self.nll(samples, batch[-1] if raw else targets_of(batch))

    def _combined_nll(self, samples: Tensor, y: Tensor) -> Tensor:
        classes_last, shifted = self._tokens or (False, False)
        samples = samples.movedim(-1, 2) if classes_last else samples
        samples, y = (samples[..., :-1], y[:, 1:]) if shifted else (samples, y)
        return combined_nll(samples, y, self._kind_of_targets)

    def _kind_of_targets(self) -> Kind:
        """Of all held-out batches, since one batch of numbers may hold only 0 and 1."""
        assert self._heldout is not None
        self._kind = self._kind or kind_of(map(targets_of, islice(self._heldout, _MOST_BATCHES)))
        return self._kind

    def _endless(self, skip: int) -> Iterator[Any]:
        while True:
            batch = None
            for batch in self._heldout if self._heldout is not None else ():
                yield batch
            if batch is None:
                raise ValueError("heldout gave no batch. It must be a loader or a list, for reuse.")


def _network(module: LightningModule) -> nn.Module:
    """Many modules have no `forward`, and call their one network in `training_step`."""
    if type(module).forward is not LightningModule.forward:
        return module
    converted = [child for child in module.children() if dropout_layers(child)]
    if len(converted) != 1:
        raise ValueError("With heldout, the module needs a forward that gives logits or means.")
    return converted[0]
