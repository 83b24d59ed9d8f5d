import signal

import pandas as pd
import pytest

from benchmarks import soak


@pytest.mark.slow
def test_a_study_survives_one_kill_of_each_kind(tmp_path, monkeypatch):
    start, drivers = soak.start, []

    def start_and_note(folder, arguments):
        drivers.append(start(folder, arguments))
        return drivers[-1]

    monkeypatch.setattr(soak, "start", start_and_note)
    struck = soak.soak(kills=4, per_study=4, seed=1, root=tmp_path)

    assert struck == {"first start": 1, "mlflow write": 1, "worker": 1, "job": 1}
    # Three of these kill the driver. A driver whose workers are killed goes on to its end.
    assert [driver.returncode for driver in drivers if driver.returncode] == [-signal.SIGKILL] * 3

    methods, seeds, trials = 3, 2, 8
    folder = tmp_path / "killed-1"
    results = pd.read_csv(folder / "results.csv").query("inference == 'mc'")
    assert list(results.status) == ["ok"] * methods * seeds
    assert len(pd.read_csv(folder / "trials.csv")) == seeds * trials
    finished = soak.query(folder, "SELECT run_uuid FROM runs WHERE status = 'FINISHED'")
    assert len(set(results.run_id) & {run_id for (run_id,) in finished}) == methods * seeds
