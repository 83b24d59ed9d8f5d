"""The LightningModule of every fit. A rate rule, as a callback, adds the KL term."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from datamodules.core.datamodule import Batch
from study.core.optimiser import ADAM_BETAS, ADAM_EPSILON, schedule
from study.likelihoods import likelihood_for
from study.likelihoods.regression import beta_weights
from study.models.network import Network


class DropoutModule(LightningModule):
    first_step = 0
    """Above 0 where a saved training is taken up again."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.likelihood = network, likelihood_for(network.spec)

    @property
    def steps_done(self) -> int:
        return self.first_step + self.global_step

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.network(x)
        return outputs

    def training_step(self, batch: Batch) -> Tensor:
        x, y = batch
        outputs = self(x)
        nll = self.likelihood.nll(outputs, y)
        if beta := self.network.spec.beta:
            nll = nll * beta_weights(outputs, beta)
        return self.likelihood.mean(nll, y)

    def configure_optimizers(self) -> Any:
        train = self.network.spec.settings.train
        # The KL term is the only weight decay. Under autocast, Lightning clips no fused optimiser.
        fused = "mixed" not in self.trainer.precision
        groups: list[dict[str, Any]] = [{"params": self.network.weights()}]
        if loaded := self.network.weights(pretrained=True):
            share = self.network.spec.settings.pretrained.lr_share
            groups.append({"params": loaded, "lr": share * float(train.lr)})
        adam = torch.optim.Adam(
            groups,
            float(train.lr),
            ADAM_BETAS,
            ADAM_EPSILON,
            fused=fused,
            foreach=not fused,
        )
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            adam, lambda step: schedule(train, self.first_step + step)
        )
        return {"optimizer": adam, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
