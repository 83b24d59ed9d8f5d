"""The LightningModule that trains every method's stack."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from datamodules.core.datamodule import Batch, StackDataModule
from study.config.schema import Settings
from study.core.specs import Learning
from study.dropout.maths import Masks
from study.dropout.sampling import evaluating
from study.metrics.registry import METRICS
from study.models.stack import Stack
from study.tasks.base import Prediction, Task

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.99), 1e-8

_TRAINING_MASKS: dict[Learning, Masks] = {
    "off": "off",
    "fixed": "bernoulli",
    "elbo": "relaxed",
    "heldout": "bernoulli",  # Its weight steps need no gradient through the masks.
}


class StackModule(LightningModule):
    """Members' losses are summed, so each gets the gradient that it would get alone."""

    def __init__(
        self,
        stack: Stack,
        task: Task[Prediction],
        data: StackDataModule,
        settings: Settings,
        learning: Learning,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.stack = stack
        self.task = task
        self.data = data
        self.settings = settings
        self.learning = learning
        self.training_masks = _TRAINING_MASKS[learning]
        self.kl_scale = settings.kl_weight / data.train_targets
        bounds = settings.heldout.low, settings.heldout.high
        self.lowest_logit, self.highest_logit = (math.log(p / (1 - p)) for p in bounds)
        self.active = list(range(len(data.members)))
        """The members that still train, as positions in the datamodule's batches."""
        self.start_at(0)
        self._weights, self._logits = stack.weight_parameters(), stack.logit_parameters()
        for logit in self._logits:
            logit.requires_grad_(learning == "elbo")

    def start_at(self, step: int) -> None:
        """Count this many steps as done, as when a saved training is taken up again."""
        self.steps_done, heldout = step, self.settings.heldout
        used = math.ceil(step / heldout.every)
        self._heldout_batches = self.data.heldout_batches(int(heldout.rows), skip=used)

    def configure_optimizers(self) -> torch.optim.Optimizer | None:
        # The KL term is the only weight decay. Adam skips a group that has no gradient.
        groups = [{"params": self._weights}, {"params": self._logits}]
        self.adam = torch.optim.Adam(groups, betas=ADAM_BETAS, eps=ADAM_EPSILON, fused=True)
        return self.adam

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """Mean NLL + kl_weight * KL / N, (members,)."""
        nll = self.task.nll(self.stack(x, self.training_masks), y.flatten(1))
        return nll.add(self.stack.kl(self.settings.length_scale), alpha=self.kl_scale)

    def training_step(self, batch: Batch) -> None:
        for group, lr in zip(self.adam.param_groups, self.learning_rates(), strict=True):
            group["lr"] = lr
        self.loss(*self.of_active(batch)).sum().backward()
        if self.settings.train.clip:
            self.stack.clip_gradients(self.settings.train.clip)
        if heldout := self.heldout_batch():
            self._heldout_backward(*heldout)
        self.adam.step()
        for parameter in (*self._weights, *self._logits):
            parameter.grad = None
        if heldout:
            for logit in self._logits:
                logit.clamp_(self.lowest_logit, self.highest_logit)
        self.steps_done += 1

    def learning_rates(self) -> tuple[float, float]:
        """Of the weights and of the logits."""
        train, step, steps = self.settings.train, self.steps_done, self.data.loading.steps
        share = min(1.0, (step + 1) / max(1.0, train.warmup * steps))
        if train.schedule == "cosine":
            share *= (1 + math.cos(math.pi * step / steps)) / 2
        return share * train.lr, share * train.rate_lr

    def heldout_batch(self) -> Batch | None:
        """Validation rows, if the rates learn from such at this step."""
        if self.learning == "heldout" and self.steps_done % self.settings.heldout.every == 0:
            return self.of_active(next(self._heldout_batches))
        return None

    @torch.no_grad()
    def validate(self) -> list[tuple[float, float | None]]:
        """Each active member's NLL in the target's units, and its loss under any other metric.

        The masks are the same at each call.
        """
        total, points = torch.zeros(2, len(self.active), dtype=torch.float64)
        sampling = self.learning != "off" and self.settings.inference == "mc"
        masks: Masks = "bernoulli" if sampling else "off"
        passes = range(int(self.settings.validation.samples) if sampling else 1)
        metric, scales = self.settings.metric, self.data.target_scale
        scorers = [self.task.scorer(scales[index]) for index in self.active if metric != "nll"]
        with evaluating(self.stack), self.stack.noise_for("validation masks"):
            for x, y in map(self.of_active, self.data.val_dataloader()):
                y = y.flatten(1)
                samples: Iterable[Tensor] = (self.stack(x, masks) for _ in passes)
                samples = list(samples) if scorers else samples
                for i, scorer in enumerate(scorers):
                    scorer.update(self.task.combine(s[i : i + 1] for s in samples), y[i : i + 1])
                total += self.task.combine(samples).nll(y).sum(1).cpu()
                points += self.task.labelled(y).cpu()
        nlls = total / points + torch.tensor(scales, dtype=torch.float64)[self.active].log()
        losses = [METRICS[metric].sign * scorer.compute().metrics[metric] for scorer in scorers]
        return list(zip_longest(nlls.tolist(), losses))

    def keep(self, positions: Sequence[int]) -> None:
        """Go on with these of the active members only."""
        self.active = [self.active[position] for position in positions]
        self.stack.keep(positions)
        self._keep_optimiser_state(positions)

    def of_active(self, batch: Batch) -> Batch:
        x, y = batch
        if len(self.active) < len(x):
            x, y = x[self.active], y[self.active]
        return x.to(self.device), y.to(self.device)

    def transfer_batch_to_device(self, batch: Batch, *_: object) -> Batch:
        """Left to `of_active`, which moves only the members that still train."""
        return batch

    def _keep_optimiser_state(self, positions: Sequence[int]) -> None:
        for state in self.adam.state.values():
            for moment in ("exp_avg", "exp_avg_sq"):
                state[moment] = state[moment][list(positions)]

    def _heldout_backward(self, x: Tensor, y: Tensor) -> None:
        """Give the logits alone the gradient of the combined prediction's validation NLL."""
        samples = int(self.settings.heldout.samples)
        for logit in self._logits:
            logit.requires_grad_(True)
        with evaluating(self.stack):
            outputs = self.stack(torch.cat([x] * samples, dim=1), "relaxed")
        outputs = outputs.unflatten(2, (samples, -1)).movedim(2, 0)
        nll = self.task.heldout_nll(outputs, y.flatten(1))
        nll.sum().backward(inputs=self._logits)
        for logit in self._logits:
            logit.requires_grad_(False)
