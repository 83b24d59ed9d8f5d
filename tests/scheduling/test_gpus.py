"""Workers on a machine with GPUs, which mocks stand in for."""

import os
from concurrent.futures import Future
from contextlib import closing

import pytest
import torch

from datamodules.core.errors import Halted
from study.commands import dry_run, hardware
from study.commands.preparation import prepare
from study.core.requests import EvaluationRequest
from study.core.specs import FitSpec
from study.scheduling import gpus, jobs, worker, workers
from study.scheduling.scheduler import Scheduler
from study.scheduling.time_estimator import Timings
from study.scheduling.workers import InProcess, Processes
from tests.helpers import TINY, BreakingCuda, requests_for, setup_of, table, tiny

SMALL_AND_LARGE = "train.device=auto", "sweep.model.hidden=[8],[400,400]", "train.stack=1"


@pytest.fixture
def one_gpu_and_three_cores(monkeypatch):
    monkeypatch.setattr(hardware, "version", lambda _: "2.13.0+cu130")
    monkeypatch.setattr("datamodules.core.devices.cuda_fault", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(workers.loky, "cpu_count", lambda: 3)


@pytest.mark.parametrize(
    ("keys", "device"),
    [
        (["train.device=auto"], "cpu"),
        (["train.device=cuda"], "cuda"),
        (["train.device=auto", "model.hidden=[400,400]"], "auto"),
    ],
)
def test_only_a_small_mlp_stays_on_the_cpu_unasked(keys, device):
    assert setup_of(table(), tiny(*keys)).network.device == device


def test_the_default_study_runs_as_if_there_were_no_gpu(one_gpu_and_three_cores, tmp_path):
    prepared = prepare("quick", out=tmp_path)
    assert hardware.usable_gpus(prepared) == 0
    with closing(hardware.open_workers(prepared, None)) as pool:
        assert pool.group_sizes == {"all": 3}
    setup = setup_of(table(), tiny("train.device=auto"))
    (fit,) = jobs.fit(setup, requests_for(FitSpec(0)))
    assert (fit.engine, fit.device[:3]) == ("stack-c", "cpu")


def test_small_mlps_fill_the_cores_while_the_gpu_is_busy(
    one_gpu_and_three_cores, tmp_path, monkeypatch
):
    def submit(self, setup, requests, saves):
        submitted.append((self._gpus, setup.network.hidden))
        return Future()

    submitted = []
    monkeypatch.setattr(Processes, "submit", submit)
    prepared = prepare(TINY, [*SMALL_AND_LARGE, "seeds=4"], tmp_path)
    scheduler = Scheduler(prepared.loads, prepared.folder)
    monkeypatch.setattr("study.scheduling.scheduler.wait", lambda *_: 1 / 0)
    with closing(hardware.open_workers(prepared, None)) as pool, pytest.raises(ZeroDivisionError):
        scheduler.run(pool)
    assert [hidden for gpu_count, hidden in submitted if gpu_count] == [[400, 400]]
    on_cpu = [hidden for gpu_count, hidden in submitted if not gpu_count]
    assert len(on_cpu) == 3
    assert [400, 400] not in on_cpu


@pytest.mark.parametrize(("step_on_cpu", "seconds"), [(1, 6 * 20), (9, 6 * 20 * 9 / 3)])
def test_a_dry_run_gives_the_time_of_the_slower_group_of_workers(
    one_gpu_and_three_cores, tmp_path, monkeypatch, step_on_cpu, seconds
):
    def time_plan(loads, _):
        steps = {}
        for load in loads:
            step = step_on_cpu if load.planned.setup.network.device == "cpu" else 1
            steps |= {kind: step * (kind.task == "network") for kind in load.work.values()}
        return Timings(steps)

    forecasts = []
    monkeypatch.setattr("study.scheduling.timed_steps.time_plan", time_plan)
    monkeypatch.setattr(
        "study.commands.dry_run.show_forecast", lambda *shown: forecasts.append(shown)
    )
    keys = "model.hidden=[8]", "methods=fixed", "seeds=6"
    dry_run.preview(prepare(TINY, [*SMALL_AND_LARGE, *keys], tmp_path))
    assert forecasts == [(pytest.approx(seconds), 4)]


@pytest.mark.slow
def test_a_worker_whose_cuda_context_breaks_is_replaced(tmp_path):
    setup = setup_of(table(), tiny())
    breaking = requests_for(FitSpec(0, "elbo", BreakingCuda(tmp_path / "pid")))
    with closing(Processes(1, gpus=0)) as pool:
        (broken,) = pool.submit(setup, breaking, tmp_path).result()
        (next_fit,) = pool.submit(setup, requests_for(FitSpec(0)), tmp_path).result()
        successor = pool._pools[0].submit(os.getpid).result()
    assert (broken.status, next_fit.status) == ("failed", "ok")
    assert "device-side assert" in broken.error
    assert successor != int((tmp_path / "pid").read_text())


def test_a_broken_context_fails_only_the_evaluation_that_broke_it(tmp_path, monkeypatch):
    answers = iter([False, False, True, False, True])
    monkeypatch.setattr(worker, "cuda_context_is_broken", lambda: next(answers))
    monkeypatch.setattr(jobs, "evaluate", lambda *_: 1 / 0)
    job = setup_of(table(), tiny()), [EvaluationRequest(key, ()) for key in "abc"], tmp_path
    with pytest.raises(worker.BrokenContextError) as raised:
        worker.execute(*job)
    assert [record.key for record in raised.value.records] == ["a", "b"]
    with pytest.raises(Halted, match=r"(?s)ZeroDivisionError.*--workers 1"):
        InProcess().submit(*job)


def test_gpus_are_dealt_out_evenly_and_a_freed_one_is_taken_next(tmp_path):
    taken = [gpus.lock_least_used(["4", "6"], tmp_path) for _ in range(4)]
    assert [gpu for gpu, _ in taken] == ["4", "6", "4", "6"]
    taken[1][1].release()
    assert gpus.lock_least_used(["4", "6"], tmp_path)[0] == "6"
