"""The LightningModule whose step is one call into C."""

import math
from collections.abc import Sequence

import torch

from datamodules.core.datamodule import Batch
from study.engines.stack import library
from study.engines.stack.compiled import CompiledMlpStack
from study.tasks.regression import VARIANCE_FLOOR
from study.training.module import ADAM_BETAS, ADAM_EPSILON, StackModule


class CompiledStackModule(StackModule):
    stack: CompiledMlpStack

    def configure_optimizers(self) -> None:
        """Adam is part of the compiled step, so only its state is kept here."""
        settings = self.settings
        self.moments = [torch.zeros(len(p), 2, p.shape[1]) for p in (*self._weights, *self._logits)]
        adam = library.Adam(0.0, *ADAM_BETAS, ADAM_EPSILON, 0)
        self.step = library.Step(
            masks=library.MASKS[self.training_masks],
            samples=settings.heldout.samples,
            kl_scale=self.kl_scale,
            length_scale=settings.length_scale,
            variance_floor=VARIANCE_FLOOR,
            clip=settings.train.clip or math.inf,
            lowest_logit=self.lowest_logit,
            highest_logit=self.highest_logit,
            weight_adam=adam,
            logit_adam=adam,
        )

    def training_step(self, batch: Batch) -> None:
        step, heldout = self.step, self.heldout_batch()
        step.weight_adam.lr, step.logit_adam.lr = self.learning_rates()
        step.weight_adam.step = self.steps_done = self.steps_done + 1
        step.logit_adam.step += self.learning == "elbo" or heldout is not None
        step.weight_moments, step.logit_moments = (moments.data_ptr() for moments in self.moments)
        self.stack.train_step(step, self.of_active(batch), heldout)

    def _keep_optimiser_state(self, positions: Sequence[int]) -> None:
        self.moments = [moments[list(positions)] for moments in self.moments]
