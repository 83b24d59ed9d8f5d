"""The paths of the GPU check, on a pretend device. It finds misplaced tensors, and no more."""

import subprocess
import sys

import pytest
import torch

from benchmarks import cuda_paths, cuda_step
from study.engines.machine import describe, gpu_tuning, tuned_gpu
from tests.devices.pretend import DEVICE
from tests.helpers import ROOT

OWN_LOOPS = [name for name in cuda_paths.PATHS if name.startswith("own loop")]


def test_the_pretend_device_refuses_what_a_gpu_would(pretend):
    here, there = torch.ones(3), torch.ones(3).to(DEVICE)
    assert (there * 2 + torch.tensor(1.0))[torch.arange(2)].device == DEVICE
    assert (there.cpu() + here).numpy().tolist() == [2, 2, 2]
    for fault in (lambda: here + there, there.numpy, lambda: here[there.long()]):
        with pytest.raises((RuntimeError, TypeError), match="device"):
            fault()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in cuda_paths.PATHS if name not in OWN_LOOPS])
def test_no_tensor_is_on_the_wrong_device(pretend, name):
    cuda_paths.PATHS[name](device="cuda")
    assert pretend.operations > 500


@pytest.mark.parametrize("path", [cuda_paths.masks_have_their_rate, cuda_paths.augments_as_the_cpu])
def test_masks_and_augmentation_are_right_on_the_device(pretend, path):
    path(device=str(DEVICE))
    assert pretend.operations > 20


@pytest.mark.parametrize("name", OWN_LOOPS)
def test_the_checks_of_a_users_loop_pass_on_the_cpu(name):
    heldout, _ = cuda_paths.PATHS[name].args
    cuda_paths.own_loop(heldout, "32-true", device="cpu")


def test_the_timing_against_a_plain_script_runs_on_the_cpu(monkeypatch):
    monkeypatch.setattr(cuda_step, "WARM_UP_STEPS", 1)
    monkeypatch.setattr(cuda_step, "TIMED_STEPS", 1)
    seconds = cuda_step.seconds_per_step(
        "cpu", "densenet-small", "images.crop=16", "images.size=40,30"
    )
    assert list(seconds) == ["plain script", "fixed", "concrete", "concrete-heldout"]
    assert all(0 < each < float("inf") for each in seconds.values())


def test_a_gpus_settings_follow_the_network_are_recorded_and_are_put_back(monkeypatch):
    def tuning(*arguments):
        return gpu_tuning(cuda_paths._setup("cpu", *arguments).network)

    def settings():
        backends = torch.backends
        return backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32, backends.cudnn.benchmark

    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "H100")
    before = settings()
    for names, expected, recorded in [
        (tuning("shapes", "segnet"), (True, True, True), "cuda (H100, TF32, cuDNN autotuning)"),
        (tuning("characters", "gpt"), (True, True, False), "cuda (H100, TF32)"),
        (tuning("characters", "gpt", "train.precision=float32"), (False,) * 3, "cuda (H100)"),
        (tuning("diabetes", "mlp"), (False,) * 3, "cuda (H100)"),
    ]:
        with tuned_gpu(names):
            assert settings() == expected
        assert settings() == before
        assert describe(torch.device("cuda"), tuning=names) == recorded


@pytest.mark.slow
def test_the_check_needs_neither_mlflow_nor_optuna():
    code = (
        "import sys; sys.modules.update(mlflow=None, optuna=None)\n"
        "from benchmarks.cuda_paths import PATHS; PATHS['segnet'](device='cpu')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
