"""A real Dask scheduler with two worker processes, on loopback."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pandas as pd
import pytest
from torch import nn

from datamodules.core.errors import InputError
from study.commands import running
from study.commands.objects import objects_stored
from study.commands.preparation import prepare
from study.core.specs import FitSpec
from study.scheduling import cluster, worker
from study.scheduling.cluster import Cluster
from study.scheduling.scheduler import Scheduler
from study.scheduling.workers import Processes
from study.store.tables import StudyTables
from tests import examples
from tests.helpers import (
    TIMINGS,
    TINY,
    BreakingCuda,
    Dying,
    Pruned,
    free_port,
    record,
    requests_for,
    setup_of,
    table,
    tiny,
    wait_for,
)
from tests.scheduling.simulated import train

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")
STUDY = "methods=search,concrete-heldout", "seeds=3", "train.stack=2"
LOCAL = {"host": "127.0.0.1", "threads_per_worker": 1}
LOCAL |= dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(n_workers=2, **LOCAL, env={"OMP_NUM_THREADS": "1"}) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


def run_on(workers, out):
    prepared = prepare(TINY, STUDY, out)
    prepared.folder.adopt(prepared.manifest)
    with closing(workers):
        Scheduler(prepared.loads, prepared.folder).run(workers)
    return StudyTables.of(prepared.folder)


def test_a_budget_learns_a_clusters_speed_from_its_first_seed(client, tmp_path, capsys):
    folder = train(tmp_path, "seeds=3", "budget=1h", workers=Cluster(client.scheduler.address))
    assert [run.seed for run in folder.finished_runs()] == [0, 1, 2]
    assert re.findall(r"training up to (\d+)", capsys.readouterr().out) == ["1", "3"]


def test_one_process_two_workers_and_a_cluster_agree(client, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    sent, run = [], Cluster._run

    def watched(self, message, *rest):
        sent.extend([rest[-1]] if message.dataset else [])
        return run(self, message, *rest)

    monkeypatch.setattr(Cluster, "_run", watched)
    alone, _ = record(tmp_path / "alone", *STUDY)
    for name, workers in ("two", Processes(2, 0)), ("dask", Cluster(client.scheduler.address)):
        found = run_on(workers, tmp_path / name)
        for tables in zip(*((t.results, t.dropout, t.trials) for t in (found, alone)), strict=True):
            # A search's stack in C is split where a worker would idle.
            numbers = (own.drop(columns=[*TIMINGS, "stack"], errors="ignore") for own in tables)
            pd.testing.assert_frame_equal(*numbers, check_exact=True)
        assert all((run.model / "weights.safetensors").exists() for run in found.runs)
    assert sorted(sent) == sorted(client.nthreads())  # The data went to each worker once.


def test_a_frame_a_function_and_a_rule_reach_workers_that_lack_the_study_folder(client, tmp_path):
    class Halving:
        def __init__(self, p):
            self.p = p

        def rates(self, training):
            return self.p / 2

    config = TINY | {"table": examples.houses(), "target": "price", "datasets": "data"}
    config |= {"models": lambda inputs, outputs: nn.Linear(inputs, outputs), "methods": Halving}
    with objects_stored(config, (), tmp_path / "alone") as (source, settings):
        alone, _ = record(tmp_path / "alone", *settings, source=source)
    with objects_stored(config, (), tmp_path / "dask") as (source, settings):
        prepared = prepare(source, settings, tmp_path / "dask")
    shutil.rmtree(tmp_path / "dask/from-python")
    prepared.folder.adopt(prepared.manifest)
    with closing(Cluster(client.scheduler.address)) as workers:
        workers.verify([load.planned.setup for load in prepared.loads])
        Scheduler(prepared.loads, prepared.folder).run(workers)
    found = StudyTables.of(prepared.folder).results
    assert (set(found.status), list(found.nll)) == ({"ok"}, list(alone.results.nll))


def test_a_workers_curve_reaches_the_driver_while_it_trains(client, tmp_path):
    setup = setup_of(table(), tiny("train.steps=100000000", "validation.checks=1000000"))
    with closing(Cluster(client.scheduler.address)) as workers:
        job = workers.submit(setup, requests_for(FitSpec(0, "elbo", Pruned(0.2))), tmp_path)
        first, second, *_ = wait_for(lambda: workers.progress(tmp_path)).fit.checks
        assert not job.done()
    assert (first.step, second.step) == (100, 200)
    assert first.rates != second.rates


def test_another_version_is_refused_before_anything_is_written(client, tmp_path, monkeypatch):
    later = cluster.result_versions() | {"torch": "9.9"}
    monkeypatch.setattr(cluster, "result_versions", lambda: later)
    with pytest.raises(InputError, match=r"The worker tcp://127.* has torch 2.*the driver 9\.9"):
        running.execute(prepare(TINY, out=tmp_path / "out"), client.scheduler.address)
    assert not (tmp_path / "out").exists()


def test_other_data_is_refused(client, tmp_path):
    pets = examples.pets(tmp_path / "pets")
    source = {**TINY, "datasets": "pets", "data": {"pets": {"folder": str(pets)}}}
    setup = prepare(source, out=tmp_path / "out").loads[0].planned.setup
    with closing(Cluster(client.scheduler.address)) as workers:
        workers._fingerprint(setup)
        (pets / "cat/0.png").write_bytes((pets / "dog/0.png").read_bytes())
        with pytest.raises(InputError, match="has other data than the driver"):
            workers.verify([setup])
        with pytest.raises(InputError, match="has other data than the driver"):
            workers.submit(setup, requests_for(FitSpec(0)), tmp_path).result()


def test_a_worker_answers_while_it_checks_the_data(client, tmp_path):
    started, finished = tmp_path / "started", tmp_path / "finished"

    class SlowOnWorkers(type(table())):
        def fingerprint(self, driver=os.getpid()):  # noqa: B008
            if os.getpid() != driver:
                started.touch()
                wait_for(finished.exists, 60)
            return "slow"

    rows = table()
    setup = setup_of(SlowOnWorkers(rows.features, rows.targets), tiny())
    with closing(Cluster(client.scheduler.address)) as workers, ThreadPoolExecutor() as threads:
        checking = threads.submit(workers.verify, [setup])
        wait_for(started.exists)
        assert len(client.run(os.getpid)) == 2
        assert not checking.done()
        finished.touch()
        checking.result()


def test_workers_of_one_host_get_a_gpu_each_and_so_does_a_replacement(tmp_path):
    def pretend_two_gpus():
        from study.scheduling import gpus

        gpus.visible_gpus = lambda: ["0", "1"]

    def gpus_by_process(workers):
        client.run(pretend_two_gpus)
        jobs = [workers.submit(setup, requests_for(FitSpec(0)), tmp_path / n) for n in "ab"]
        assert [job.result()[0].status for job in jobs] == ["ok", "ok"]
        found = client.run(lambda: (os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES")))
        return dict(found.values())

    setup = setup_of(table(), tiny())
    breaking = requests_for(FitSpec(0, "elbo", BreakingCuda(tmp_path / "pid")))
    environment = {"OMP_NUM_THREADS": "1", "STUDY_CACHE_DIR": str(tmp_path / "cache")}
    with (
        distributed.LocalCluster(n_workers=2, **LOCAL, env=environment) as local,
        distributed.Client(local, set_as_default=False) as client,
        closing(Cluster(local.scheduler_address)) as workers,
    ):
        before = gpus_by_process(workers)
        (broken,) = workers.submit(setup, breaking, tmp_path).result()
        after = gpus_by_process(workers)
    assert "device-side assert" in broken.error
    assert before.keys() - after.keys() == {int((tmp_path / "pid").read_text())}
    assert sorted(before.values()) == sorted(after.values()) == ["0", "1"]


def test_a_broken_worker_without_a_nanny_leaves_the_cluster(tmp_path, monkeypatch):
    answers = iter([True])  # As if another driver had left it so.
    monkeypatch.setattr(worker, "cuda_context_is_broken", lambda: next(answers, False))
    with (
        distributed.LocalCluster(n_workers=2, processes=False, protocol="tcp", **LOCAL) as local,
        closing(Cluster(local.scheduler_address)) as workers,
    ):
        job = setup_of(table(), tiny()), requests_for(FitSpec(0)), tmp_path
        assert workers.submit(*job).result()[0].status == "ok"
        assert len(workers.addresses()) == 1


def test_an_adaptive_cluster_without_workers_starts_one(tmp_path):
    job = setup_of(table(), tiny()), requests_for(FitSpec(0)), tmp_path
    with distributed.LocalCluster(n_workers=0, **LOCAL) as local:
        local.adapt(maximum=1, interval="100ms", wait_count=100)
        with closing(Cluster(local.scheduler_address)) as workers:
            assert workers.addresses() == []
            assert workers.submit(*job).result(timeout=120)[0].status == "ok"


def test_an_absent_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with pytest.raises(InputError, match="Cannot reach a Dask scheduler at tcp://127"):
        Cluster(f"tcp://127.0.0.1:{free_port()}")


def test_the_job_of_a_killed_worker_moves_on(client, tmp_path):
    job = (
        setup_of(table(), tiny()),
        requests_for(FitSpec(0, "elbo", Dying(tmp_path / "died"))),
        tmp_path,
    )
    with closing(Cluster(client.scheduler.address)) as workers:
        (outcome,) = workers.submit(*job).result()
    assert (tmp_path / "died").exists()
    assert outcome.files == worker.execute(*job)[0].files != {}
