from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from study.core.specs import FitSpec
from study.driver.preparation import prepare
from study.engines import heartbeat
from study.execution import scheduler, worker
from study.execution import workers as workers_module
from study.execution.workers import Processes
from tests.helpers import TINY, Dying, requests_for, setup_of, table, tiny


def test_a_killed_worker_is_replaced_and_gives_the_result_of_this_process(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    job = (
        setup_of(table(), tiny()),
        requests_for(FitSpec(0, "elbo", Dying(tmp_path / "died"))),
        tmp_path,
    )
    with closing(Processes(1, gpus=0)) as workers:
        (outcome,) = workers.submit(*job).result()
    assert (tmp_path / "died").exists()
    assert outcome.files == worker.execute(*job)[0].files != {}


def test_a_worker_that_always_dies_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr(workers_module, "_TRIES", 1)
    with closing(Processes(1, gpus=0)) as workers:
        job = setup_of(table(), tiny()), requests_for(FitSpec(0, "elbo", Dying())), tmp_path
        (outcome,) = workers.submit(*job).result()
    assert outcome.status == "failed"
    assert "out of memory" in outcome.error


def test_progress_moves_within_a_job(tmp_path, monkeypatch):
    monkeypatch.setattr(heartbeat, "_SECONDS", 0)
    monkeypatch.setattr(scheduler, "_POLL_SECONDS", 0.01)
    prepared, seen = prepare(TINY, ["train.steps=1000"], tmp_path), []
    prepared.folder.adopt(prepared.manifest)

    class Threads(ThreadPoolExecutor):
        size = 1

        def submit(self, *job):
            return super().submit(worker.execute, *job)

    with Threads() as workers:
        running = scheduler.Scheduler(prepared.loads, prepared.folder)
        running.run(workers, lambda done, _: seen.append(done), lambda _: None)
    assert any(0 < done < 2000 for done in seen)
    assert seen[-1] == 2000
