"""Learns a converted model's rates inside a user's own Lightning training."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from study.dropout.layers import ConcreteDropout, kl_divergence
from study.dropout.sampling import evaluating, forcing
from study.tasks.classification import Classification
from study.tasks.regression import Regression, gaussian_nll
from study.tasks.segmentation import Segmentation

_HELDOUT_LOGITS = math.log(0.0001 / 0.9999), math.log(0.7 / 0.3)


class LearnRates(Callback):
    """Adds KL / N to the gradient, and steps the rates with an Adam of their own.

    The module's loss should be a mean NLL. Its optimiser may hold the logits, but never moves them.

    Args:
        length_scale: The prior's, which sets the weight penalty.
        heldout: Validation batches (x, y). The rates then learn from these, through the module's
            `forward`, as in `concrete-heldout`. Without them they follow the paper's objective.
        nll: The loss of stacked samples and targets for `heldout`. The default is `combined_nll`.
        lr: The learning rate of the logits.
        every: Weight steps per held-out step.
        samples: Relaxed samples per held-out step.
        targets: N. By default, the training set's length times the targets of one example.
    """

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
    ) -> None:
        if every < 1 or samples < 2 or (targets is not None and targets < 1):
            raise ValueError("LearnRates needs every >= 1, samples >= 2 and targets >= 1.")
        self._length_scale, self._lr, self._every, self._samples = length_scale, lr, every, samples
        self._heldout = None if heldout is None else _endless(heldout)
        self._nll, self._targets = nll or combined_nll, targets
        self._saved: dict[str, Any] = {}
        self._adam: torch.optim.Adam | None = None
        self._steps, self._due = 0, False

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._logits = [own.logit for own in module.modules() if isinstance(own, ConcreteDropout)]
        if not self._logits:
            raise ValueError("The module has no ConcreteDropout layer. Use convert(network).")
        self._adam = torch.optim.Adam(self._logits, lr=self._lr)
        if self._saved:
            self._adam.load_state_dict(self._saved)

    def on_train_batch_start(
        self, trainer: Trainer, _: LightningModule, batch: Any, i: int
    ) -> None:
        self._due = True  # Once per batch, however many optimisers there are.
        if self._targets is None:
            try:
                rows = len(trainer.train_dataloader.dataset)  # type: ignore[union-attr]
            except (AttributeError, TypeError):
                raise ValueError("The training set has no length. Give targets=N.") from None
            y = batch[-1] if isinstance(batch, tuple | list) else None
            self._targets = rows * (y[0].numel() if isinstance(y, Tensor) else 1)

    def on_before_optimizer_step(self, trainer: Trainer, module: LightningModule, _: Any) -> None:
        if not self._due:
            return
        assert self._adam
        assert self._targets
        with torch.enable_grad():
            (kl_divergence(module, self._length_scale) / self._targets).backward()
            if self._heldout is None:
                self._adam.step()
            elif self._steps % self._every == 0:
                self._heldout_gradients(trainer, module, next(self._heldout))
                self._adam.step()
                for logit in self._logits:
                    logit.data.clamp_(*_HELDOUT_LOGITS)
        self._adam.zero_grad()  # An optimiser skips a parameter that has no gradient.
        self._steps, self._due = self._steps + 1, False

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps, "adam": self._adam.state_dict() if self._adam else {}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._steps, self._saved = state_dict["steps"], state_dict["adam"]

    def _heldout_gradients(self, trainer: Trainer, module: nn.Module, batch: Any) -> None:
        x, y = trainer.strategy.batch_to_device(batch)
        with evaluating(module), forcing(module, "relaxed"):
            loss = self._nll(torch.stack([module(x) for _ in range(self._samples)]), y)
        gradients = torch.autograd.grad(loss, self._logits, materialize_grads=True)
        for logit, gradient in zip(self._logits, gradients, strict=True):
            logit.grad = trainer.strategy.reduce(gradient)


def combined_nll(samples: Tensor, y: Tensor) -> Tensor:
    """The NLL of the combined prediction of samples (samples, rows, outputs, ...).

    Integer targets take logits, with 255 for void in a mask, and so do floats that are all 0 or 1.
    Other floats take a mean and a log variance, or means alone, whose noise is then what their
    spread leaves of the error.
    """
    if samples[0].numel() == y.numel() and y.is_floating_point():
        means = samples.reshape(len(samples), *y.shape)
        if ((y == 0) | (y == 1)).all():
            return math.log(len(means)) - logsigmoid(means * (2 * y - 1)).logsumexp(0).mean()
        mean, spread = means.mean(0), means.var(0, correction=0)
        error = (y - mean).square().mean().detach()
        noise = (error - spread.mean().detach()).clamp(min=0.1 * error + 1e-12)
        return gaussian_nll(mean, spread + noise, y).mean()
    outputs, targets = samples.movedim(2, 1).flatten(2)[:, None], y.reshape(1, -1)
    if outputs.shape[3] != y.numel() or (y.is_floating_point() and outputs.shape[2] != 2):
        shapes = f"Outputs {tuple(samples.shape[1:])} with targets {tuple(y.shape)}"
        raise ValueError(f"{shapes} need an nll= of your own.")
    if y.is_floating_point():
        return Regression().heldout_nll(outputs, targets)[0]
    task = (Segmentation if y.ndim > 1 else Classification)(outputs.shape[2])
    return task.heldout_nll(outputs, targets)[0]


def _endless(batches: Iterable[Any]) -> Iterator[Any]:
    while True:
        empty = True
        for batch in batches:
            empty = False
            yield batch
        if empty:
            raise ValueError("heldout gave no batch. It must be a loader or a list, to be reused.")
