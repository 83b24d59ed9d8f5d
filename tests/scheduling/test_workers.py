import gc
from contextlib import closing

import pytest
from lightning import Trainer

from study.core.specs import FitSpec, Given
from study.scheduling import worker
from study.scheduling import workers as workers_module
from study.scheduling.workers import Processes
from tests.helpers import Dying, requests_for, setup_of, table, tiny

pytestmark = pytest.mark.slow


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


def test_a_long_job_leaves_no_training_in_memory(tmp_path, monkeypatch, request):
    def trainers_after_a_job(long_job):
        monkeypatch.setattr(worker, "_LONG_JOB_SECONDS", long_job)
        setup = setup_of(table(), tiny("train.optimiser=rmsprop"))  # No stack has it.
        worker.execute(setup, requests_for(FitSpec(0, "fixed", Given(0.1))), tmp_path)
        return sum(type(each) is Trainer for each in gc.get_objects())

    request.addfinalizer(gc.enable)
    gc.disable()
    assert trainers_after_a_job(float("inf")) > trainers_after_a_job(0)
