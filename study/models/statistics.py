"""Batch statistics at test time, as FC-DenseNet has them."""

import torch
from torch import Tensor, nn

from study.dropout.conversion import replaced


class FrameNorm(nn.BatchNorm2d):
    """BatchNorm that evaluates each frame as a batch of its own, so other frames do not matter."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return super().forward(x)
        return torch.group_norm(x, self.num_features, self.weight, self.bias, self.eps)


def with_batch_statistics(network: nn.Module) -> nn.Module:
    """Replace each BatchNorm2d of a new network by a `FrameNorm`."""
    norms = (module for module in network.modules() if isinstance(module, nn.BatchNorm2d))
    return replaced(
        network, {old: FrameNorm(old.num_features, track_running_stats=False) for old in norms}
    )
