"""A budget ends a study in time, on equal seeds, and loses nothing."""

import re
import time

import pandas as pd
import pytest

from datamodules.core.errors import Halted, InputError
from study import load_results, load_verdicts
from study.commands import dry_run, running
from study.commands.preparation import prepare
from study.config.durations import as_duration, seconds_in
from study.config.loading import load_study
from study.core.specs import STOP
from study.engines import heartbeat
from study.scheduling import watcher
from study.scheduling.scheduler import Scheduler
from study.scheduling.workers import InProcess
from study.store.folder import StudyFolder
from tests.examples import houses
from tests.helpers import TIMINGS, TINY, record
from tests.scheduling.simulated import Machine, seeds_of, train

STUDY = "methods=none,search,concrete", "search.low=0.1", "seeds=12"
"""Five fits for each seed, which take the machine 50 seconds."""


def seed_count(path):
    """Return the number of seeds of a stored study, in which all arms must have the same."""
    folder = StudyFolder(path)
    (seeds,) = {tuple(seeds) for seeds in seeds_of(folder).values()}
    assert {tuple(arm.runs) for arm in folder.manifest.arms} == {seeds}
    assert seeds == tuple(range(len(seeds)))
    return len(seeds)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("10m", 600), ("2h", 7200), ("1.5h", 5400), ("1h30m", 5400), ("10 min", 600)],
)
def test_a_budget_is_read_as_typed(text, seconds):
    assert seconds_in(load_study({}, [f"budget={text}"]).budget) == seconds
    assert seconds < seconds_in(as_duration(seconds + 1)) < 1.2 * seconds


@pytest.mark.parametrize("text", ["600", "0s", "-5m", "10ms", "soon", "m", "1:30", "true"])
def test_a_budget_needs_a_time_and_a_unit(text):
    with pytest.raises(InputError, match=r"budget=.* such as 90s, 10m or 2h"):
        load_study({}, [f"budget={text}"])


@pytest.mark.slow
def test_a_budget_is_used_and_a_larger_one_goes_on_to_the_same_results(tmp_path, monkeypatch):
    train(tmp_path / "a", *STUDY, "budget=280s", workers=(first := Machine(monkeypatch)))
    assert (seed_count(tmp_path / "a"), first.now) == (5, 250)
    train(
        tmp_path / "a", "budget=1h", source=tmp_path / "a", workers=(last := Machine(monkeypatch))
    )
    assert (seed_count(tmp_path / "a"), last.now) == (12, 350)
    assert StudyFolder(tmp_path / "a").manifest.extended == ["diabetes"], "a second look"
    whole, _ = record(tmp_path / "b", *STUDY)
    columns = [*TIMINGS, "stack"]
    pd.testing.assert_frame_equal(
        load_results(tmp_path / "a").drop(columns=columns), whole.results.drop(columns=columns)
    )


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_answers_unless_its_seeds_are_raised(
    tmp_path, monkeypatch
):
    def dies_in_the_second_batch(now):
        if now >= 40:
            raise KeyboardInterrupt
        return 10.0

    settings, killed = ("methods=constant,concrete", "seeds=12", "budget=5m"), tmp_path / "killed"
    with pytest.raises(KeyboardInterrupt):
        train(killed, *settings, workers=Machine(monkeypatch, dies_in_the_second_batch))
    assert all(2 < len(arm.runs) < 12 for arm in StudyFolder(killed).manifest.arms)
    assert prepare(killed, ["seeds=13"]).manifest.extended == ["diabetes"]
    train(killed, source=killed, workers=Machine(monkeypatch))
    train(tmp_path / "whole", *settings, workers=Machine(monkeypatch))
    pd.testing.assert_frame_equal(load_verdicts(killed), load_verdicts(tmp_path / "whole"))


@pytest.mark.slow
def test_a_machine_that_slows_down_keeps_the_time_and_its_finished_fits(tmp_path, monkeypatch):
    slowing = Machine(monkeypatch, lambda now: 10.0 if now < 260 else 40.0)
    folder = train(tmp_path, *STUDY, "budget=8m", workers=slowing)
    assert 470 < slowing.now < 480
    assert seed_count(tmp_path) == 5
    in_report = {fit.key for run in folder.finished_runs() for fit in run.fits}
    assert in_report < set(slowing.fits) == StudyFolder(tmp_path).fits.keys()
    train(tmp_path, "budget=null", source=tmp_path, workers=(rest := Machine(monkeypatch)))
    assert (seed_count(tmp_path), len(slowing.fits) + len(rest.fits)) == (12, 60)


def test_a_budget_too_small_is_refused_and_the_one_it_advises_is_enough(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="budget=45s is too small for one round") as refusal:
        train(tmp_path / "out", *STUDY, "budget=45s", workers=Machine(monkeypatch))
    assert not (tmp_path / "out").exists()
    (advice,) = re.findall(r"Give (budget=\w+)", str(refusal.value))
    train(tmp_path / "out", *STUDY, advice, workers=Machine(monkeypatch))
    assert seed_count(tmp_path / "out") == 1


def test_running_out_within_the_first_seed_gives_the_time_for_the_rest(tmp_path, monkeypatch):
    slow = Machine(monkeypatch, lambda now: 30.0)
    with pytest.raises(Halted, match="before every method had finished one seed") as halt:
        train(tmp_path, *STUDY, "budget=80s", workers=slow)
    assert (slow.now < 80, len(slow.fits)) == (True, 2)
    (advice,) = re.findall(r"needs (budget=\w+)", str(halt.value))
    train(tmp_path, advice, source=tmp_path, workers=Machine(monkeypatch, lambda now: 30.0))
    assert seed_count(tmp_path) == 1


def test_swept_values_get_the_same_seeds(tmp_path, monkeypatch):
    settings = "methods=none,concrete", "sweep.init_p=0.3", "seeds=9", "budget=110s"
    folder = train(tmp_path, *settings, workers=Machine(monkeypatch))
    assert (len(seeds_of(folder)), seed_count(tmp_path)) == (3, 3)


def test_a_shared_search_is_paid_for_once(tmp_path, monkeypatch):
    houses().to_csv(path := tmp_path / "houses.csv", index=False)
    data = {"houses": {"table": str(path), "target": "price", "split": "ordered"}}
    source = TINY | {"data": data, "datasets": "houses", "search.trials": 2, "search.low": 0.1}
    settings = "methods=search", "search.shared=true", "seeds=[4,2,7,9]", "budget=50s"
    machine = Machine(monkeypatch)
    folder = train(tmp_path / "out", *settings, source=source, workers=machine)
    assert (list(seeds_of(folder).values()), machine.now) == ([[4, 2, 7]], 40)


def test_a_finished_study_is_not_refused(tmp_path, monkeypatch):
    record(tmp_path)
    train(tmp_path, "budget=1s", workers=(machine := Machine(monkeypatch)))
    assert (seed_count(tmp_path), machine.fits) == (2, [])


@pytest.mark.slow
def test_a_training_in_this_process_is_stopped_and_is_no_crash(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(heartbeat, "_SECONDS", 0)
    prepared = prepare(TINY, ["train.steps=20000", "seeds=1"], tmp_path)
    prepared.folder.adopt(prepared.manifest)

    def has_begun():
        return any(tmp_path.glob("unfinished/*/progress.json"))

    assert not Scheduler(prepared.loads, prepared.folder).run(InProcess(), must_stop=has_begun)
    assert (StudyFolder(tmp_path).fits, len(list(tmp_path.rglob(STOP)))) == ({}, 1)
    assert set(record(tmp_path, source=tmp_path)[0].results.status) == {"ok"}


def test_the_time_before_the_plan_counts_and_a_dry_run_refuses_too(tmp_path):
    prepared = prepare(TINY, ["budget=1h"], tmp_path, started=time.monotonic() - 3600)
    with pytest.raises(InputError, match="too small for one round"):
        dry_run.preview(prepared, workers=0)


@pytest.mark.slow
def test_views_that_the_budget_leaves_behind_are_completed_by_the_next_run(tmp_path, capsys):
    record(tmp_path, "methods=search", "seeds=1")
    running.execute(prepare(tmp_path, ["budget=1s"], started=time.monotonic() - 1), workers=0)
    said = capsys.readouterr().out
    assert "MLflow is not up to date" in said
    assert "optuna.db is not up to date, since the budget ended" in said
    assert (tmp_path / "report/index.html").exists()
    assert not (tmp_path / "optuna.db").exists()
    results = running.execute(prepare(tmp_path, ["budget=null"]), workers=0).results
    assert "not up to date" not in capsys.readouterr().out
    assert results.run_id.notna().all()
    assert (tmp_path / "optuna.db").exists()


@pytest.mark.slow
def test_a_budget_plans_a_few_seeds_ahead_and_still_reaches_all(tmp_path, monkeypatch):
    settings = "methods=constant", "seeds=23", "budget=1h"
    assert [len(load.seeds) for load in prepare(TINY, settings, tmp_path).loads] == [20]
    train(tmp_path, *settings, workers=Machine(monkeypatch))
    assert seed_count(tmp_path) == 23
