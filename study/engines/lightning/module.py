"""The LightningModule that trains a study's network. A rate rule's callback adds the KL term."""

from typing import Any

from lightning.pytorch import LightningModule
from torch import Tensor
from torch.nn.utils import clip_grad_norm_
from torch.optim import Adam, Optimizer, RMSprop
from torch.optim.lr_scheduler import LambdaLR

from datamodules.core.datamodule import Batch, DataModule
from study.core.optimiser import ADAM_BETAS, ADAM_EPSILON, RMSPROP_DECAY, RMSPROP_EPSILON, schedule
from study.engines.lightning.muon import Muon
from study.likelihoods import likelihood_for
from study.likelihoods.balance import class_weights, weighted_nll
from study.likelihoods.regression import beta_weights
from study.models.network import Network


class DropoutModule(LightningModule):
    """Trains a study's network on the mean NLL, with the optimiser that the settings name."""

    first_step = 0
    """The step that training starts from, which is above 0 if it resumes from a saved state."""

    class_weights: Tensor | None

    def __init__(self, network: Network, data: DataModule) -> None:
        super().__init__()
        spec = network.spec
        self.network, self.likelihood = network, likelihood_for(spec)
        weights = None
        if spec.info.task == "segmentation" and spec.settings.train.balance:
            masks = (y for _, y in data.train_pass())
            weights = class_weights(masks, spec.outputs, spec.settings.train.balance)
        self.register_buffer("class_weights", weights, persistent=False)

    @property
    def steps_done(self) -> int:
        return self.first_step + self.global_step

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.network(x)
        return outputs

    def training_step(self, batch: Batch) -> Tensor:
        x, y = batch
        outputs = self(x)
        if outputs.shape[2:] != y.shape[1:]:
            # A segmenter may train at half size. The four pixels of each square then take turns.
            top, left = divmod(self.steps_done % 4, 2)
            y = y[:, top::2, left::2][:, : outputs.shape[2], : outputs.shape[3]]
        if self.class_weights is not None:
            return weighted_nll(outputs, y, self.class_weights)
        nll = self.likelihood.nll(outputs, y)
        if beta := self.network.spec.beta:
            nll = nll * beta_weights(outputs, beta)
        return self.likelihood.mean(nll, y)

    def configure_gradient_clipping(self, optimizer: Optimizer, *_: Any, **__: Any) -> None:
        """Clip the gradient's norm. Lightning's own refuses a fused optimiser under autocast."""
        if most := self.trainer.gradient_clip_val:
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            clip_grad_norm_(weights, most, foreach=True)

    def configure_optimizers(self) -> Any:
        train = self.network.spec.settings.train
        # The KL term is the only weight decay.
        groups: list[dict[str, Any]] = [{"params": self.network.weights()}]
        if loaded := self.network.weights(pretrained=True):
            share = self.network.spec.settings.pretrained.lr_share
            groups.append({"params": loaded, "lr": share * float(train.lr)})
        lr = float(train.lr)
        optimiser: Optimizer
        if train.optimiser == "rmsprop":
            optimiser = RMSprop(groups, lr, RMSPROP_DECAY, RMSPROP_EPSILON, foreach=True)
        elif train.optimiser == "muon":
            optimiser = Muon(self, groups, lr, ADAM_BETAS, ADAM_EPSILON, fused=True)
        else:
            optimiser = Adam(groups, lr, ADAM_BETAS, ADAM_EPSILON, fused=True)
        scheduler = LambdaLR(optimiser, lambda step: schedule(train, self.first_step + step))
        return {
            "optimizer": optimiser,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }
