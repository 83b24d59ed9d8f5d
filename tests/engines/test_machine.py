"""The handling of GPUs, as far as a CPU can test it."""

import pytest
import torch
from torch import nn

from datamodules.core import devices
from datamodules.core.errors import InputError
from study import run_study
from study.dropout.modes import evaluating
from tests.helpers import TINY


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot drive a GPU")
def test_a_card_that_torch_cannot_drive_is_passed_over_or_named(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "cuda_fault", devices.cuda_fault.__wrapped__)
    assert devices.choose_device("auto").type == "cpu"
    with pytest.raises(InputError, match="cannot drive the GPU"):
        run_study(TINY, ["train.device=cuda"], tmp_path)


def test_a_recurrent_layer_avoids_cudnn_only_where_it_would_lack_a_backward_pass():
    def uses_cudnn(model, gradients):
        with torch.set_grad_enabled(gradients), evaluating(nn.Sequential(model)):
            return torch.backends.cudnn.enabled

    assert not uses_cudnn(nn.GRU(2, 2), gradients=True)
    assert uses_cudnn(nn.GRU(2, 2), gradients=False)
    assert uses_cudnn(nn.Conv1d(2, 2, 1), gradients=True)
