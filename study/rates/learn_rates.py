"""Learns a converted model's rates inside a user's own Lightning training."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torch.nn.functional import logsigmoid

from datamodules.core.descriptions import VOID
from study.dropout.maths import logit_bounds
from study.likelihoods.base import Likelihood
from study.likelihoods.categorical import Categorical
from study.likelihoods.gaussian import Gaussian, gaussian_nll
from study.rates.elbo import ElboRates
from study.rates.heldout import HeldoutRates
from study.rates.stepping import HeldoutStep, rising_from

_LONG_TRAINING = 2_000  # Steps. A Trainer's limit is often far beyond where it will stop.


class LearnRates(HeldoutRates):
    """Adds KL / N to the gradient, and steps the rates with an Adam of their own.

    The module's loss should be a mean NLL. Its optimiser may hold the logits, but never moves them.

    Args:
        length_scale: The prior's, which sets the weight penalty.
        heldout: Validation batches (x, y). The rates then learn from these, through the module's
            `forward`, as in `concrete-heldout`. Without them they follow the paper's objective.
        nll: The loss of stacked samples and targets for `heldout`. The default is `combined_nll`.
        lr: The learning rate of the logits.
        every: Weight steps per held-out step.
        samples: Samples per held-out step.
        targets: N. By default, the training set's length times the targets of one example.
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
            nll=nll or combined_nll,
            step=HeldoutStep(noise, samples, every, lr, bounds, 0),
        )
        self._heldout = heldout

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        super().on_train_start(trainer, module)
        if self._heldout is not None and self.step.noise == "gaussian":
            steps = trainer.estimated_stepping_batches  # -1 or infinite if it is not known.
            known = int(steps) if 0 <= steps < _LONG_TRAINING else _LONG_TRAINING
            self.step = replace(self.step, rising_from=rising_from(known))

    def update_rates(self, trainer: Trainer, module: LightningModule) -> None:
        (ElboRates if self._heldout is None else HeldoutRates).update_rates(self, trainer, module)

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, index: int) -> None:
        super().on_train_batch_start(trainer, module, batch, index)
        if self.targets is None:
            try:
                rows = len(trainer.train_dataloader.dataset)  # type: ignore[union-attr]
            except (AttributeError, TypeError):
                raise ValueError("The training set has no length. Give targets=N.") from None
            y = batch[-1] if isinstance(batch, tuple | list) else None
            self.targets = rows * (y[0].numel() if isinstance(y, Tensor) else 1)

    def _endless(self, skip: int) -> Iterator[Any]:
        while True:
            batch = None
            for batch in self._heldout if self._heldout is not None else ():
                yield batch
            if batch is None:
                raise ValueError("heldout gave no batch. It must be a loader or a list, for reuse.")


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
    classes = Categorical(VOID if y.ndim > 1 else None)
    likelihood: Likelihood[Any] = Gaussian() if y.is_floating_point() else classes
    return likelihood.mean(likelihood.combined_nll(outputs, targets), targets)
