import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from study import run_study
from study.commands.preparation import prepare
from study.commands.progress_listener import ProgressListener
from study.core.progress import Progress
from study.core.records import Fit
from study.core.specs import FitSpec
from study.engines import heartbeat
from study.scheduling import watcher
from study.scheduling.scheduler import Job
from study.scheduling.time_estimator import TimeEstimator
from study.scheduling.workers import InProcess
from study.store.folder import StudyFolder
from study.tracking.store import local_client
from tests.helpers import TINY, requests_for, wait_for


@pytest.mark.slow
def test_a_curve_grows_during_its_fit_in_the_run_that_then_finishes(tmp_path, monkeypatch):
    monkeypatch.setattr(heartbeat, "_SECONDS", 0)
    monkeypatch.setattr(watcher, "_POLL_SECONDS", 0.01)
    beat, live = heartbeat.Heartbeat.__call__, []

    def logged(step):
        query = "SELECT run_uuid FROM metrics JOIN runs USING (run_uuid) "
        query += "WHERE status = 'RUNNING' AND key = 'validation/nll' AND step = ?"
        with closing(sqlite3.connect(tmp_path / "mlflow.db", timeout=30)) as database:
            return database.execute(query, [step]).fetchall()

    def beat_and_wait(self, steps):
        beat(self, steps)
        if self.history.checks:
            wait_for((tmp_path / "mlflow.db").exists, 60)
            last = self.history.checks[-1].step
            live.append((last, wait_for(lambda: logged(last), 60)))

    monkeypatch.setattr(heartbeat.Heartbeat, "__call__", beat_and_wait)
    results = run_study(TINY, ["methods=concrete", "seeds=1"], tmp_path, workers=0)
    (run_id,) = set(results.run_id)
    assert len(dict(live)) >= 3
    assert all(found == [(run_id,)] for _, found in live)
    checks = StudyFolder(tmp_path).finished_runs()[0].chosen.checks
    with local_client(tmp_path) as client:
        assert client.get_run(run_id).info.status == "FINISHED"
        curve = client.get_metric_history(run_id, "train/loss")
    assert sorted((p.step, p.value) for p in curve) == [(c.step, c.training_loss) for c in checks]


def test_of_a_runs_parallel_jobs_one_shows_its_curves_at_a_time(tmp_path):
    (load,) = prepare(TINY, ["methods=grid", "seeds=1"], tmp_path).loads
    jobs = [Job(load.planned, requests_for(FitSpec(0))) for _ in range(2)]
    sent = []
    following = ProgressListener(
        TimeEstimator([load]),
        InProcess(),
        show=lambda *_: None,
        mirror=SimpleNamespace(add=sent.append),
        pass_on=lambda run: None,
    )

    def poll(numbers):
        for number in numbers:
            following.on_progress(
                jobs[number], Progress(share=0.5, seconds=1, fit=Fit(started=number))
            )

    poll([0, 1, 0, 1])
    following.on_job(jobs[0], [Fit()])
    poll([1])
    assert [entry.started for entry in sent] == [0, 0, 1]
