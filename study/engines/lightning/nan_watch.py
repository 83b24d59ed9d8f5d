"""Notices a NaN in a training, without making a GPU run out of work."""

from collections import deque

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from datamodules.core.transfer import Download
from study.models.network import Network

GPU_DELAY = 2
"""A GPU's loss is read this many steps late, when the GPU has those steps still to work on."""


class NanWatch:
    """A watcher of the loss, which says when it is worth looking for a NaN in the weights."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._unread: deque[Download] = deque()

    def is_suspect(self, loss: object) -> bool:
        """Return whether the loss is missing or not finite. On a GPU it is that of an earlier step.

        A NaN loss is no proof of divergence, since a batch without labels may harmlessly give one.

        Args:
            loss: What the step returned. A module that steps its own optimisers may return None.
        """
        if not self._network.constant.is_cuda:
            return not (isinstance(loss, Tensor) and loss.isfinite().all())
        with torch.no_grad():
            value = loss if isinstance(loss, Tensor) else get_total_norm(self._network.weights())
            self._unread.append(Download({"value": value}))
        if len(self._unread) <= GPU_DELAY:
            return False
        return not self._unread.popleft().wait()["value"].isfinite().all()
