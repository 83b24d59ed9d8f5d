import sqlite3
from contextlib import closing

from study import run_study
from study.engines import heartbeat
from study.execution import watcher
from study.store.folder import StudyFolder
from study.tracking.store import local_client
from tests.helpers import TINY, wait_for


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
