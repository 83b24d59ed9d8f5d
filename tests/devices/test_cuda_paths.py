"""The paths of the GPU check, on a pretend device. It finds misplaced tensors, and no more."""

import subprocess
import sys
from importlib import import_module

import pytest
import torch
from lightning.pytorch.strategies import SingleDeviceStrategy

from benchmarks import cuda_paths
from datamodules.core.devices import choose_device
from study.engines import ENGINES
from tests.devices.pretend import DEVICE, PretendDevice
from tests.helpers import ROOT

OWN_LOOPS = [name for name in cuda_paths.PATHS if name.startswith("own loop")]


@pytest.fixture
def pretend(monkeypatch):
    """`train.device=cuda` means it."""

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
    with PretendDevice() as mode:
        yield mode


def test_the_pretend_device_refuses_what_a_gpu_would(pretend):
    here, there = torch.ones(3), torch.ones(3).to(DEVICE)
    assert (there * 2 + torch.tensor(1.0))[torch.arange(2)].device == DEVICE
    assert (there.cpu() + here).numpy().tolist() == [2, 2, 2]
    for fault in (lambda: here + there, there.numpy, lambda: here[there.long()]):
        with pytest.raises((RuntimeError, TypeError), match="device"):
            fault()


@pytest.mark.parametrize("name", [name for name in cuda_paths.PATHS if name not in OWN_LOOPS])
def test_no_tensor_is_on_the_wrong_device(pretend, name):
    cuda_paths.PATHS[name](device="cuda")
    assert pretend.operations > 500


@pytest.mark.parametrize("name", OWN_LOOPS)
def test_the_checks_of_a_users_loop_pass_on_the_cpu(name):
    heldout, _ = cuda_paths.PATHS[name].args
    cuda_paths.own_loop(heldout, "32-true", device="cpu")


def test_the_check_needs_neither_mlflow_nor_optuna():
    code = (
        "import sys; sys.modules.update(mlflow=None, optuna=None)\n"
        "from benchmarks.cuda_paths import PATHS; PATHS['segnet'](device='cpu')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
