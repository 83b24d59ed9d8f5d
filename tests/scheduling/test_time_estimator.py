import pytest

from study.commands.preparation import prepare
from study.core.progress import Progress
from study.core.records import Evaluation, Fit
from study.core.requests import FitRequest
from study.scheduling import timed_steps
from study.scheduling.time_estimator import TimeEstimator, Timings
from tests.helpers import TINY, record
from tests.scheduling.simulated import time_steps_on_a_fake_clock

pytestmark = pytest.mark.slow

SETTINGS = "datasets=diabetes,line", "methods=fixed,search,concrete", "train.stack=1", "seeds=4"
SECONDS = {"diabetes": 1.0, "line": 50.0}


def test_the_time_left_is_right_once_each_dataset_is_timed_however_they_differ(tmp_path):
    estimator = TimeEstimator(prepare(TINY, SETTINGS, tmp_path).loads)
    _, jobs = record(tmp_path, *SETTINGS)
    fits = [job for job in jobs if isinstance(job.requests[0], FitRequest)]
    left, guesses = sum(SECONDS[job.planned.arm.dataset] for job in fits), []
    assert estimator.outlook(workers=2) is None
    for job in jobs:
        seconds = SECONDS[job.planned.arm.dataset] * (job in fits)
        if seconds:
            estimator.advance(job, Progress(share=0.5, seconds=seconds / 2, fit=Fit()))
            guesses.append((estimator.outlook(workers=2), (left - seconds / 2) / 2))
        estimator.finish(job, [Fit(seconds=seconds) if seconds else Evaluation()])
        left -= seconds
    assert guesses[0][0] is None  # The other dataset has not taken a step.
    for outlook, truth in guesses[len(guesses) // 10 :]:
        assert outlook.seconds == pytest.approx(truth, abs=2)  # Of tests that are still untimed.
    assert estimator.outlook(workers=2).share == 1


@pytest.mark.parametrize(("seconds", "left"), [(10, None), (100, 99_900)])
def test_a_slow_first_step_is_no_estimate_unless_the_wait_is_long(tmp_path, seconds, left):
    settings = "datasets=line", "methods=fixed", "seeds=1"
    estimator = TimeEstimator(prepare(TINY, settings, tmp_path).loads)
    _, (job, *_) = record(tmp_path, *settings)
    estimator.advance(job, Progress(share=0.001, seconds=seconds, fit=Fit()))
    outlook = estimator.outlook(workers=1)
    assert (outlook and outlook.seconds) == pytest.approx(left, abs=1)


def timed(loads, step, test):
    kinds = {kind for load in loads for kind in load.work.values()}
    return Timings({kind: step if kind.task == "network" else test for kind in kinds}, 6.0)


def test_timed_steps_predict_a_plan_and_one_with_other_seeds_steps_and_methods(tmp_path):
    loads = prepare(TINY, ["methods=fixed", "seeds=4"], tmp_path).loads
    estimator = TimeEstimator(loads, timed(loads, step=0.5, test=2.0))
    assert estimator.predict(loads, workers=2) == pytest.approx((6 + 4 * (20 * 0.5 + 2)) / 2)
    assert estimator.outlook(workers=2) == pytest.approx((0, 4 * (20 * 0.5 + 2) / 2, True))
    other = prepare(TINY, ["methods=fixed,concrete", "seeds=3", "train.steps=100"], tmp_path).loads
    assert estimator.predict(other, workers=1) == pytest.approx(6 + 2 * 3 * (100 * 0.5 + 2))


def test_finished_work_corrects_the_timed_steps_of_its_own_network_only(tmp_path):
    settings = "datasets=diabetes,line", "seeds=4", "train.stack=1"
    loads = prepare(TINY, settings, tmp_path).loads
    estimator = TimeEstimator(loads, timed(loads, step=0.5, test=0.0))
    _, (job, *_) = record(tmp_path, *settings)
    estimator.finish(job, [Fit(seconds=30)])  # It was expected to take 10.
    assert estimator.outlook(workers=1).seconds == pytest.approx(3 * 30 + 4 * 10)
    assert estimator.predict(loads, workers=1) == pytest.approx(4 * 30 + 4 * 10)


@pytest.mark.parametrize("shared", ["false", "true"])
def test_more_workers_do_not_shorten_a_search(tmp_path, shared):
    loads = prepare(
        TINY, ["datasets=line", "methods=search", f"search.shared={shared}"], tmp_path
    ).loads
    estimator = TimeEstimator(loads, timed(loads, step=0.5, test=0.0))
    assert estimator.predict(loads, workers=600) == pytest.approx(6 / 600 + 3 * 10)


def test_the_forecast_is_the_time_of_all_steps_validations_and_tests(tmp_path, monkeypatch):
    time_steps_on_a_fake_clock(monkeypatch)
    settings = "train.steps=200", "validation.checks=4", "validation.samples=3", "test.samples=5"
    loads = prepare(TINY, ["methods=linear,none,fixed", "seeds=2", *settings], tmp_path).loads
    validation_rows, test_rows = 80, 44  # Of the 442 rows of diabetes.
    training = 200 * 0.03 + 4 * 3 * validation_rows * 0.002
    test_pass = test_rows * 0.002

    timings = timed_steps.time_plan(loads, workers=1)
    assert {(kind.method, kind.task): s for kind, s in timings.seconds.items()} == pytest.approx(
        {
            ("none", "network"): training / 200,
            ("fixed", "network"): training / 200,
            ("none", "test"): test_pass,
            ("fixed", "test"): (5 + 1) * test_pass,  # Five samples, and one with dropout off.
        }
    )
    untimed_linear_model = 0.1 + 0.1
    per_seed = 2 * training + 7 * test_pass + untimed_linear_model
    assert TimeEstimator(loads, timings).predict(loads, workers=1) == pytest.approx(2 * per_seed)
