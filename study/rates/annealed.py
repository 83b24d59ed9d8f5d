"""Rates that fall in a straight line, from their start to 0 at the last step."""

from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import Trainer

from datamodules.core.datamodule import DataModule
from study.config.schema import Settings
from study.likelihoods.base import Likelihood
from study.rates.fixed import RateRule
from study.rates.stepping import annealed_logits


@dataclass(eq=False, kw_only=True)
class AnnealedRates(RateRule):
    total_steps: int

    @classmethod
    def arguments(
        cls, settings: Settings, data: DataModule, likelihood: Likelihood[Any]
    ) -> dict[str, Any]:
        steps = int(settings.train.steps)
        return super().arguments(settings, data, likelihood) | {"total_steps": steps}

    def update_rates(self, trainer: Trainer, module: Any) -> None:
        start = torch.tensor(self.start_rates, dtype=torch.float64)
        (values,) = annealed_logits(start, [self.steps], self.total_steps)
        for logit, value in zip(self.logits, values, strict=True):
            logit.data.fill_(value)
