"""A store in the layout of the earlier releases is brought up to date, and nothing is lost."""

import pytest
from mlflow import MlflowClient

from study.commands import running
from study.store.folder import StudyFolder
from study.tracking.notes import NOTE
from study.tracking.store import local_client
from study.tracking.uris import artifact_root
from tests.helpers import mlflow_runs, record

VERDICTS = "| Dataset&emsp; | Does it learn? |\n\n**diabetes**\n\n- Does it learn? **No.** Stale.\n"


@pytest.fixture
def earlier(tmp_path):
    """A search's run as the releases wrote it, with what a user has added. Gives the runs' ids."""
    (run,) = record(tmp_path, "methods=search", "seeds=1")[0].runs
    with local_client(tmp_path) as client:
        experiment = client.create_experiment("study", artifact_root(tmp_path))

        def write(name, kind, tags):
            tags = {"kind": kind, "reviewer": "me", NOTE: "My note."} | tags
            run_id = client.create_run(experiment, 1_000, tags, name).info.run_id
            client.set_terminated(run_id, "FINISHED", 9_000_000)
            return run_id

        def place(label, stamp="earlier"):
            return {"study.label": label, "study.stamp": stamp}

        ids = [write("diabetes mlp search seed 0", "run", place(run.label, run.stamp))]
        for number, name in enumerate(["trial 0", "trial 1", "my favourite"]):
            ids.append(write(name, "trial", {"mlflow.parentRunId": ids[0]}))
            client.log_param(ids[-1], "trial", number)
        write("diabetes search", "mean", place("diabetes/mlp/search/mean"))
        write("diabetes summary", "summary", place("diabetes/summary"))
        write("Verdicts of study", "study", place("study") | {NOTE: f"{VERDICTS}\nMy note."})
    return run, ids


@pytest.mark.slow
@pytest.mark.parametrize("interrupted", [False, True])
def test_runs_keep_their_ids_and_every_users_note_stays(
    earlier, interrupted, tmp_path, monkeypatch
):
    def fail(*_, **__):
        raise OSError("disk full")

    run, ids = earlier
    if interrupted:
        with monkeypatch.context() as patch:
            patch.setattr(MlflowClient, "set_terminated", fail)
            with running.mirroring(StudyFolder(tmp_path)):
                pass
    running.refresh_mlflow(StudyFolder(tmp_path))

    found = {each.info.run_id: each for each in mlflow_runs(tmp_path)}
    kinds = sorted(each.data.tags["kind"] for each in found.values())
    assert kinds == ["deployed", "mean", "run", "study", "summary", "trial", "trial", "trial"]
    for each in found.values():
        if each.data.tags["kind"] != "deployed":
            assert each.data.tags["reviewer"] == "me"
            assert each.data.tags[NOTE].endswith("My note.")
            assert "Stale" not in each.data.tags[NOTE]

    parent, *trials = (found[run_id] for run_id in ids)
    costs = [run.cost["seconds"], *(trial.seconds for trial in run.trials)]
    durations = [(each.info.end_time - each.info.start_time) / 1000 for each in (parent, *trials)]
    assert durations == pytest.approx(costs, abs=6e-4)
    assert parent.data.metrics["p_saved/input"] == run.chosen.start_rates[0]
    assert ["validation NLL" in trial.info.run_name for trial in trials] == [True, True, False]
    assert ["best" in trial.data.tags for trial in trials] == [t == run.chosen for t in run.trials]
