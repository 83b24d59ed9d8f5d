from contextlib import closing

from study.core.specs import FitSpec
from study.execution import worker
from study.execution import workers as workers_module
from study.execution.workers import Processes
from tests.helpers import Dying, requests_for, setup_of, table, tiny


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
