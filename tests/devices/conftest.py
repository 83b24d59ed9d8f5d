import sys
from importlib import import_module

import pytest
import torch
from lightning.pytorch.strategies import SingleDeviceStrategy

from datamodules.core.devices import choose_device
from study.engines import ENGINES
from tests.devices.pretend import DEVICE, PretendDevice, PretendEvent, pin_memory


@pytest.fixture
def pretend(monkeypatch):
    """Make `train.device=cuda` choose the pretend device, and give its record of waits."""

    def choose(setting):
        chosen.append(DEVICE if setting == "cuda" else torch.device("cpu"))
        return chosen[-1]

    for engine in ENGINES.values():
        import_module(engine)
    chosen, real = [], choose_device
    for name, module in list(sys.modules.items()):
        if (
            name.startswith(("study.", "datamodules."))
            and vars(module).get("choose_device") is real
        ):
            monkeypatch.setattr(module, "choose_device", choose)
    monkeypatch.setattr(SingleDeviceStrategy, "root_device", property(lambda _: chosen[-1]))
    # The thread that reads batches ahead is outside the mode, and would pin memory for real.
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    with PretendDevice() as mode:
        monkeypatch.setattr(torch.cuda, "Event", lambda: PretendEvent(mode))
        yield mode
