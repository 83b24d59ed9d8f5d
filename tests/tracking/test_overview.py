"""MLflow's numbers, names and links, against the CSV files."""

import json
import re

import pandas as pd
import pytest

from study import run_study
from study.commands import running
from study.scheduling import jobs as work
from study.store.folder import StudyFolder
from study.tracking.notes import NOTE, link, note_tags, with_addresses
from study.tracking.store import local_client
from study.tracking.view import with_tags
from tests.helpers import mlflow_runs, record

pytestmark = pytest.mark.slow


def of_kind(folder, kind):
    return [run for run in mlflow_runs(folder) if run.data.tags["kind"] == kind]


def duration(run):
    return (run.info.end_time - run.info.start_time) / 1000


def test_rates_are_the_saved_models_and_their_summary_is_the_median(tmp_path):
    record(tmp_path, "methods=concrete", "seeds=3", "train.steps=400", "train.lr=0.1")
    running.refresh_mlflow(folder := StudyFolder(tmp_path))
    rates = pd.DataFrame(
        (run.seed, layer, saved, last)
        for run in folder.finished_runs()
        for layer, saved, last in zip(
            run.chosen.layers, run.chosen.best.rates, run.chosen.checks[-1].rates, strict=True
        )
    ).set_axis(["seed", "layer", "p_saved", "p_last"], axis=1)
    assert (rates.p_saved != rates.p_last).any()
    rates["p"] = rates.p_last  # What MLflow shows of a curve.

    seeds = {int(run.data.tags["seed"]): run.data.metrics for run in of_kind(tmp_path, "run")}
    (mean,) = of_kind(tmp_path, "mean")
    for name in ("p_saved", "p_last", "p"):
        logged = [seeds[row.seed][f"{name}/{row.layer}"] for row in rates.itertuples()]
        assert logged == list(rates[name])
        for layer, values in rates.groupby("layer")[name]:
            assert mean.data.metrics[f"{name}/{layer}"] == sorted(values)[1] != values.mean()


def test_a_duration_is_the_cost_in_the_csv_files(finished):
    results = pd.read_csv(finished / "results.csv").query("inference == 'mc'")
    seeds = {run.info.run_id: duration(run) for run in of_kind(finished, "run")}
    assert seeds == pytest.approx(dict(zip(results.run_id, results.seconds, strict=True)), abs=6e-4)
    means = {run.data.tags["method"]: duration(run) for run in of_kind(finished, "mean")}
    expected = results.query("condition == 'base'").groupby("method").seconds.mean()
    assert means == pytest.approx(expected.to_dict(), abs=6e-4)
    trials = pd.read_csv(finished / "trials.csv", index_col=["seed", "trial"]).seconds
    for run in of_kind(finished, "trial"):
        place = int(run.data.tags["seed"]), int(run.data.params["trial"])
        assert duration(run) == pytest.approx(trials[place], abs=6e-4)


def test_a_trials_name_has_its_rate_and_score_and_marks_the_best(finished):
    trials = pd.read_csv(finished / "trials.csv", index_col=["seed", "trial"])
    winners = set(trials.query("status == 'ok'").groupby("seed").validation_nll.idxmin())
    runs = of_kind(finished, "trial")
    assert (len(runs), len(winners)) == (6, 2)
    for run in runs:
        pattern = r"trial (\d)(?: \((\w+)\))?: p=([\d.]+), validation NLL ([\d.]+)"
        number, mark, p, nll = re.fullmatch(pattern, run.info.run_name).groups()
        place = int(run.data.tags["seed"]), int(number)
        assert float(p) == pytest.approx(trials.p[place], rel=0.05, abs=0.001)
        assert float(nll) == pytest.approx(trials.validation_nll[place], abs=6e-4)
        assert (mark == "best") == (run.data.tags.get("best") == "true") == (place in winners)


def test_a_rows_links_find_its_seeds_trials_and_model(finished):
    with local_client(finished) as client:
        experiment = client.get_experiment_by_name("study")
        (model,) = client.search_logged_models([experiment.experiment_id])

        def kinds_behind(address):
            key = address.partition("viewStateShareKey=")[2]
            view = json.loads(experiment.tags[f"mlflow.sharedViewState.{key}"])
            runs = client.search_runs(
                [experiment.experiment_id], view["searchFilter"], order_by=[view["orderByKey"]]
            )
            return [(run.data.tags["kind"], run.data.tags["method"]) for run in runs]

        for row in of_kind(finished, "mean"):
            method = row.data.tags["method"]
            links = dict(re.findall(r"\[(.+?)\]\((.+?)\)", row.data.tags[NOTE]))
            assert links["the overview"].endswith("viewStateShareKey=overview")
            assert kinds_behind(links["2 seeds"]) == [("run", method)] * 2
            if method == "search":
                assert kinds_behind(links["6 trials"]) == [("trial", method)] * 6
            else:
                assert kinds_behind(links["runs with other settings"]) == [("run", method)] * 4
            if row.data.tags["recommended"] == "true":
                assert f"/models/{model.model_id}?" in links["the model to deploy"]
            else:
                run_id = re.search(r"/runs/(\w+)/artifacts/model", links["the model of seed 0"])[1]
                assert client.get_run(run_id).data.tags["method"] == method
                assert client.list_artifacts(run_id, "model")


def test_all_links_of_the_overview_are_in_a_descriptions_first_line(finished):
    for kind in ("study", "summary", "mean"):
        for run in of_kind(finished, kind):
            first, _, rest = run.data.tags[NOTE].partition("\n")
            assert "](#/" in first
            assert "](#/" not in rest


def test_a_row_explains_each_metric_whose_name_is_not_plain(finished):
    for run in of_kind(finished, "mean"):
        explained = re.findall(r"`(\w+)[/`]", run.data.tags[NOTE])
        names = {key.partition("/")[0] for key in run.data.metrics}
        assert names - set(explained) == {"rank", "seeds", "steps"}


def test_two_seeds_do_not_show_that_a_method_is_robust_to_its_start(finished):
    (row,) = (run for run in of_kind(finished, "mean") if run.data.tags["method"] == "concrete")
    findings = row.data.tags["findings"].split(", ")
    assert findings[-1] in ("effect of start undecided", "start may change the choice")


def test_a_method_that_always_crashed_comes_last_and_has_no_rank(tmp_path, monkeypatch):
    train = work.fit

    def crash_with_dropout(setup, requests, saves):
        if requests[0].spec.rule == "fixed":
            raise RuntimeError("out of memory")
        return train(setup, requests, saves)

    monkeypatch.setattr(work, "fit", crash_with_dropout)
    record(tmp_path, "methods=fixed,none")
    running.refresh_mlflow(StudyFolder(tmp_path))
    rows = sorted(of_kind(tmp_path, "mean"), key=lambda run: run.data.metrics["overview_order"])
    assert [(r.data.tags["method"], r.data.metrics.get("rank"), r.info.status) for r in rows] == [
        ("none", 1, "FINISHED"),
        ("fixed", None, "FAILED"),
    ]


def test_a_users_tags_and_notes_outlast_the_numbers_of_a_summary(copy):
    def summaries():
        runs = (run for run in mlflow_runs(copy) if run.data.tags.get("overview") == "true")
        return {run.data.tags["study.label"]: run for run in runs}

    before = summaries()
    with local_client(copy) as client:
        for run in before.values():
            client.set_tag(run.info.run_id, "reviewer", "me")
            client.set_tag(run.info.run_id, NOTE, f"Above.\n{run.data.tags[NOTE]}\n\nBelow.")
    run_study(copy, ["seeds=3"], workers=0)
    assert summaries().keys() == before.keys()
    for label, run in summaries().items():
        assert run.info.run_id != before[label].info.run_id
        assert run.data.tags["reviewer"] == "me"
        assert run.data.tags[NOTE].endswith("\n\nAbove.\n\nBelow.")
        assert "2 seeds" not in run.data.tags[NOTE]


def test_a_long_description_is_cut_and_a_users_notes_are_not():
    users = "Mine. " * 500 + "The end."
    note = note_tags([f"Line {number}." for number in range(1000)], {NOTE: users})[NOTE]
    assert note.endswith(f"The report has the rest.\n\n{users}")
    assert 4_900 < len(note) <= 5_000


def test_a_users_names_stay_text_in_links_and_filters(tmp_path):
    name = """o'brien "(<run:study>)" \\"""
    (text,) = with_addresses([link(name, "run", name)], lambda _, found: str(found == name))
    assert text.endswith("](True)")
    assert "False" not in text
    with local_client(tmp_path) as client:
        wanted = client.create_run("0", tags={"dataset": name}).info.run_id
        client.create_run("0", tags={"dataset": "o"})
        (found,) = client.search_runs(["0"], with_tags({"dataset": name}))
    assert found.info.run_id == wanted
