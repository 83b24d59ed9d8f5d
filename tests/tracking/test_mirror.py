import sqlite3
from contextlib import closing

import optuna
import pandas as pd
import pytest
from mlflow import MlflowClient

from study import load_results, run_study
from study.commands import running
from study.scheduling import jobs as work
from study.store.folder import StudyFolder
from study.tracking.store import local_client
from tests.helpers import mlflow_runs, record, trial_number, wait_for

KINDS = {"run": 6, "trial": 6, "summary": 1, "mean": 2, "study": 1, "deployed": 1}


def sync(folder):
    with running.mirroring(StudyFolder(folder)):
        pass


def kinds(runs):
    return pd.Series([run.data.tags["kind"] for run in runs]).value_counts().to_dict()


def test_each_result_has_its_run_with_params_metrics_curves_and_times(finished):
    assert kinds(mlflow_runs(finished)) == KINDS
    results = pd.read_csv(finished / "results.csv").set_index(["method", "condition", "seed"])
    mc, mean = (row for _, row in results.sort_index().loc["concrete", "init_p=0.5", 1].iterrows())
    outcome = StudyFolder(finished).finished_runs()[-1].chosen
    with local_client(finished) as client:
        run = client.get_run(mc.run_id)
        curves = {
            key: [(point.step, point.value) for point in client.get_metric_history(mc.run_id, key)]
            for key in ("p/hidden1", "validation/nll")
        }
    logged = [run.data.metrics[key] for key in ("test/nll", "test_mean/rmse", "seconds", "steps")]
    assert logged == pytest.approx([mc.nll, mean.rmse, mc.seconds, 20])
    assert (run.data.params["init_p"], run.data.params["seed"]) == ("0.5", "1")
    assert run.data.tags["version.torch"].startswith("2.")
    assert (run.info.start_time, run.info.end_time) == pytest.approx(
        (1000 * outcome.started, 1000 * (outcome.started + mc.seconds)), abs=1, rel=0
    )
    checks = outcome.checks
    assert sorted(curves["p/hidden1"]) == [(0, 0.5), *((c.step, c.rates[1]) for c in checks)]
    assert sorted(curves["validation/nll"]) == [(c.step, c.nll) for c in checks]


def test_the_summary_holds_robustness_and_the_page_even_in_a_copy(copy):
    (summary,) = (run for run in mlflow_runs(copy) if run.data.tags["kind"] == "summary")
    means = load_results(copy).query("method == 'concrete' and inference == 'mc'")
    spread = abs(means.groupby("condition").nll.mean().diff().iloc[-1])
    assert summary.data.metrics["robustness/mlp/concrete/nll_spread"] == pytest.approx(spread)
    assert summary.info.artifact_uri.startswith(copy.as_uri())
    with local_client(copy) as client:
        assert [file.path for file in client.list_artifacts(summary.info.run_id)] == ["index.html"]


def test_a_mean_run_holds_the_mean_its_error_and_the_rank(finished):
    results = load_results(finished).query("inference == 'mc' and condition == 'base'")
    nll = results.groupby("method").nll.agg(["mean", "sem"])
    expected = nll.assign(rank=nll["mean"].rank())
    for run in (run for run in mlflow_runs(finished) if run.data.tags["kind"] == "mean"):
        logged = [run.data.metrics[key] for key in ("test/nll", "test_se/nll", "rank")]
        assert logged == pytest.approx(list(expected.loc[run.data.tags["method"]]))


def test_the_studys_run_holds_the_verdicts_and_the_figures(finished):
    (run,) = (run for run in mlflow_runs(finished) if run.data.tags["kind"] == "study")
    assert "Does dropout help?" in run.data.tags["mlflow.note.content"]
    with local_client(finished) as client:
        figures = {file.path for file in client.list_artifacts(run.info.run_id, "figures")}
    assert "figures/overview.png" in figures


@pytest.mark.slow
def test_both_databases_are_restored_without_training(copy, monkeypatch):
    monkeypatch.setattr(work, "fit", lambda *_: pytest.fail("trained"))
    for name in "mlflow.db", "optuna.db":
        (copy / name).unlink()
    run_study(copy, workers=0)
    assert kinds(mlflow_runs(copy)) == KINDS
    studies = optuna.get_all_study_summaries(f"sqlite:///{copy}/optuna.db")
    assert [study.n_trials for study in studies] == [3, 3]


def test_a_failed_upload_is_tried_again_in_the_same_run(tmp_path, monkeypatch, capsys):
    def refuse(*_):
        raise OSError("quota exceeded")

    record(tmp_path, "seeds=1")
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "log_artifacts", refuse)
        sync(tmp_path)
    assert "quota exceeded" in " ".join(capsys.readouterr().out.split())
    (run,) = mlflow_runs(tmp_path)
    sync(tmp_path)
    with local_client(tmp_path) as client:
        assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["model"]


@pytest.mark.slow
def test_a_rerun_adds_nothing_and_a_redo_replaces(copy):
    def ids():
        return {run.info.run_id for run in mlflow_runs(copy)}

    before = ids()
    run_study(copy, workers=0)
    assert ids() == before
    record(copy, source=copy, redo=["search"])
    sync(copy)
    assert (len(ids()), len(ids() - before)) == (len(before), 2 + 6)


def test_good_pruned_and_crashed_trials_can_be_told_apart(tmp_path, monkeypatch):
    record(tmp_path, "methods=none")
    train = work.fit

    def crash_in_the_last(setup, requests, saves):
        if trial_number(requests[0]) == 2:
            raise RuntimeError("out of memory")
        return train(setup, requests, saves)

    monkeypatch.setattr(work, "fit", crash_in_the_last)
    search = "search={startup: 1, first: 0.001, low: 0.001, high: 0.99}"
    record(tmp_path, "methods=search", "seeds=1", "train.steps=200", search)
    sync(tmp_path)
    parent, *children = sorted(mlflow_runs(tmp_path), key=lambda run: run.info.run_name)
    assert parent.info.status == "FINISHED"
    assert [(child.info.status, child.data.tags["status"]) for child in children] == [
        ("FINISHED", "ok"),
        ("KILLED", "pruned"),
        ("FAILED", "failed"),
    ]
    assert {child.data.tags["mlflow.parentRunId"] for child in children} == {parent.info.run_id}
    assert "out of memory" in children[2].data.tags["error"]


def test_a_half_written_run_is_replaced(copy, monkeypatch, capsys):
    record(copy, source=copy, redo=["search"])
    log_batch = MlflowClient.log_batch

    def fail_in_a_trial(client, run_id, metrics, params, tags):
        if any((param.key, param.value) == ("trial", "1") for param in params):
            raise OSError("disk full")
        log_batch(client, run_id, metrics, params, tags)

    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "log_batch", fail_in_a_trial)
        sync(copy)
    assert "next run will catch up: disk full" in capsys.readouterr().out
    assert "RUNNING" in {run.info.status for run in mlflow_runs(copy)}
    sync(copy)
    assert kinds(mlflow_runs(copy)) == KINDS
    assert "RUNNING" not in {run.info.status for run in mlflow_runs(copy)}


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["garbage", "other version"])
def test_an_unreadable_store_is_set_aside_and_rebuilt(copy, fault):
    if fault == "garbage":
        (copy / "mlflow.db").write_bytes(b"not a database" * 100)
    else:
        with closing(sqlite3.connect(copy / "mlflow.db")) as database, database:
            database.execute("UPDATE alembic_version SET version_num = 'future'")
    sync(copy)
    assert (copy / "mlflow-unreadable-1.db").exists()
    runs = {run.info.run_id for run in mlflow_runs(copy) if run.data.tags["kind"] == "run"}
    assert set(load_results(copy).run_id) == runs


@pytest.mark.slow
def test_a_store_is_copied_from_the_cache_and_a_damaged_template_is_replaced(tmp_path, monkeypatch):
    def default_location(name):
        (tmp_path / name).mkdir()
        with local_client(tmp_path / name) as client:
            return client.get_experiment("0").artifact_location

    monkeypatch.setenv("STUDY_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("first", "second"):
        assert default_location(name) == (tmp_path / name / "mlartifacts/0").as_uri()
    (template,) = tmp_path.glob("cache/mlflow/*")
    template.write_bytes(b"not a database" * 100)
    assert default_location("third") == (tmp_path / "third/mlartifacts/0").as_uri()
    assert template.read_bytes().startswith(b"SQLite")


def test_models_get_mlflows_files_even_if_the_store_refuses_the_runs(copy, capsys):
    with local_client(copy) as client:
        client.delete_experiment(client.get_experiment_by_name("study").experiment_id)
    described = {card.with_name("MLmodel") for card in copy.glob("models/*/model.json")}
    assert described
    for path in described:
        path.unlink()
    sync(copy)
    assert "has been deleted" in " ".join(capsys.readouterr().out.split())
    assert set(copy.glob("models/*/MLmodel")) == described


def test_a_models_file_that_a_power_cut_left_empty_is_written_anew(copy):
    path = next(copy.glob("models/*/requirements.txt"))
    content = path.read_bytes()
    path.write_bytes(b"")
    sync(copy)
    assert path.read_bytes() == content


@pytest.mark.slow
def test_runs_appear_while_the_study_is_going(copy, monkeypatch):
    train = work.fit

    def logged():
        with closing(sqlite3.connect(copy / "mlflow.db", timeout=30)) as database:
            query = "SELECT * FROM runs WHERE name LIKE '% none %' AND status = 'FINISHED'"
            return len(database.execute(query).fetchall()) == 2

    def wait_for_the_first_method(setup, requests, saves):
        if requests[0].spec.rule == "fixed":
            wait_for(logged, 60)
        return train(setup, requests, saves)

    monkeypatch.setattr(work, "fit", wait_for_the_first_method)
    assert set(run_study(copy, ["methods=none,fixed"], workers=0).status) == {"ok"}
