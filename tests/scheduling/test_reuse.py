"""What is reused, what is trained again, and what a folder refuses."""

import json
import shutil

import pandas as pd
import pytest

from datamodules.catalog import DATASETS, Entry
from datamodules.core.errors import InputError
from study import identity, load_predictions, load_results
from study.commands.preparation import prepare
from study.scheduling import jobs as work
from study.scheduling.workers import InProcess
from study.store.folder import StudyFolder
from tests import examples
from tests.helpers import TIMINGS, TINY, record, table, trained, trial_number

pytestmark = pytest.mark.slow

BOTH = "methods=search,concrete"


@pytest.fixture(scope="module")
def study_of_both(tmp_path_factory):
    record(folder := tmp_path_factory.mktemp("both"), BOTH)
    return folder


@pytest.fixture
def copy(study_of_both, tmp_path):
    return shutil.copytree(study_of_both, tmp_path / "copy")


def assert_same(first, second):
    for name in ("results", "dropout", "trials"):
        a, b = (
            getattr(t, name).drop(columns=[*TIMINGS, "kept_model"], errors="ignore")
            for t in (first, second)
        )
        pd.testing.assert_frame_equal(a, b, check_exact=True)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ((), 0),
        (("seeds=3",), 3 + 1),
        (("search.trials=5",), 2 * 2),
        (("search.trials=2",), 0),
        (("init_p=0.3",), 2),
        (("fixed.p=0.3", "train.device=auto"), 0),
        (("sweep.init_p=0.1,0.3",), 2),
        (("refit=true",), 2 * 2),
        (("test.samples=7",), 0),
        (("methods=fixed,search-layerwise",), 2),  # Both begin with the same two trials.
        (("methods=none,ensemble",), 2 * 5),
        (("train.steps=21",), 8),
        (("train.stack=1",), 8),
    ],
)
def test_only_what_is_new_trains_and_the_plan_says_so(copy, change, expected):
    planned = sum(load.to_train for load in prepare(copy, change).loads)
    assert planned == trained(record(copy, *change, source=copy)[1]) == expected


def test_other_data_or_another_algorithm_is_never_reused(tmp_path, monkeypatch):
    record(tmp_path)
    monkeypatch.setitem(DATASETS, "diabetes", Entry("regression", "", lambda _: table()))
    assert trained(record(tmp_path)[1]) == 2
    monkeypatch.setattr(identity, "ALGORITHM", identity.ALGORITHM + 1)
    assert len(load_results(tmp_path)) == 4  # The folder still opens whole.
    assert trained(record(tmp_path)[1]) == 2


def test_redo_trains_one_method_again_and_only_once(tmp_path):
    before, _ = record(tmp_path, BOTH)
    after, jobs = record(tmp_path, BOTH, redo=["concrete"])
    assert ({job.planned.arm.method for job in jobs}, trained(jobs)) == ({"concrete"}, 2)
    assert_same(before, after)
    assert not record(tmp_path, BOTH)[1]


def test_the_tables_show_the_current_config_and_old_records_stay(copy):
    assert set(record(copy, "methods=concrete")[0].results.method) == {"concrete"}
    assert not record(copy, BOTH)[1]


def test_a_search_stopped_in_its_fourth_trial_resumes_to_the_same_six(tmp_path, monkeypatch):
    settings = "methods=search", "search.trials=6", "search.startup=2"
    train = work.fit

    def stop_in_trial_four(setup, requests, saves):
        if trial_number(requests[0]) == 3:
            raise KeyboardInterrupt
        return train(setup, requests, saves)

    with monkeypatch.context() as patch:
        patch.setattr(work, "fit", stop_in_trial_four)
        with pytest.raises(KeyboardInterrupt):
            record(tmp_path / "broken", *settings)
    assert load_results(tmp_path / "broken").empty
    resumed, jobs = record(tmp_path / "broken", *settings)
    assert trained(jobs) == 2 * 3
    assert_same(resumed, record(tmp_path / "whole", *settings)[0])
    assert resumed.trials.p.nunique() == 2 + 2 * 4


def test_a_diverged_training_is_recorded_and_the_study_goes_on(tmp_path):
    tidy, _ = record(tmp_path, BOTH, "sweep.train.lr=1e30", "refit=true")
    statuses = tidy.results.groupby("condition").status.agg(set)
    assert statuses.to_dict() == {"base": {"ok"}, "train.lr=1e+30": {"diverged"}}
    assert tidy.results.nll.isna().tolist() == (tidy.results.status == "diverged").tolist()
    assert not record(tmp_path, source=tmp_path)[1]


def test_a_crash_is_recorded_and_tried_again_next_time(tmp_path, monkeypatch):
    record(tmp_path, "methods=none")
    with monkeypatch.context() as patch:
        patch.setattr(work, "fit", lambda *_: 1 / 0)
        tidy, _ = record(tmp_path, BOTH)
    assert set(tidy.results.status) == {"failed"}
    assert "ZeroDivisionError" in tidy.runs[0].chosen.error
    record(tmp_path, BOTH)
    assert set(load_results(tmp_path).status) == {"ok"}


@pytest.mark.parametrize("number", [1, 4, 5])
def test_a_truncated_record_is_named_and_made_up_for(tmp_path, capsys, number):
    before, _ = record(tmp_path, "methods=search")
    path = tmp_path / "records" / f"00000{number}.json"
    path.write_bytes(path.read_bytes()[:100])
    after, jobs = record(tmp_path, "methods=search")
    assert f"Cannot read {path}" in " ".join(capsys.readouterr().out.split())
    assert trained(jobs) == (2 if number == 1 else 0)  # Then evaluations, and the runs.
    assert_same(before, after)


def test_a_run_says_what_it_reuses_and_what_changed(tmp_path, capsys):
    record(tmp_path)
    prepare(tmp_path, ["seeds=3"])
    said = capsys.readouterr().out
    assert "2 to reuse, 1 to train" in said
    assert "Changed seeds: 0,1 -> 0,1,2" in said


def test_a_folder_that_holds_something_else_is_left_alone(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match=r"something other than a study, such as results\.csv"):
        record(tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("results.csv", "mine")
    ]


def test_another_study_a_second_driver_and_a_newer_format_are_refused(tmp_path):
    record(tmp_path)
    with pytest.raises(InputError, match="holds the study 'study', not 'quick'"):
        prepare("quick", out=tmp_path)
    with StudyFolder(tmp_path).locked(), pytest.raises(InputError, match="Another run"):
        record(tmp_path)
    (tmp_path / "study.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        prepare(TINY, out=tmp_path)


def interrupt(_job):
    raise KeyboardInterrupt


def test_a_second_try_that_is_interrupted_is_not_taken_for_finished(tmp_path, monkeypatch):
    unbroken, _ = record(tmp_path / "whole", "refit=true")
    with monkeypatch.context() as patch:
        patch.setattr(work, "fit", lambda *_: 1 / 0)
        record(tmp_path / "out", "refit=true")
    with pytest.raises(KeyboardInterrupt):
        record(tmp_path / "out", "refit=true", on_job=interrupt)
    assert load_results(tmp_path / "out").empty
    assert_same(record(tmp_path / "out", "refit=true")[0], unbroken)


def test_an_interrupted_redo_goes_on_with_the_same_command(tmp_path):
    record(tmp_path, "methods=search")
    with pytest.raises(KeyboardInterrupt):
        record(tmp_path, "methods=search", redo=["search"], on_job=interrupt)
    assert trained(record(tmp_path, "methods=search", redo=["search"])[1]) == 2 * 2
    assert trained(record(tmp_path, "methods=search", redo=["search"])[1]) == 2 * 3


@pytest.mark.parametrize("compiled", ["true", "false"])
def test_a_search_in_c_is_split_for_idle_workers_and_gives_the_same(
    compiled, tmp_path, monkeypatch
):
    settings = "methods=search", "seeds=5", "search.trials=4", f"train.compiled={compiled}"
    whole, _ = record(tmp_path / "whole", *settings)
    monkeypatch.setattr(InProcess, "size", 3)
    split, jobs = record(tmp_path / "split", *settings)
    assert (min(filter(None, (trained([job]) for job in jobs))) < 5) == (compiled == "true")
    assert list(whole.trials.validation_nll) == pytest.approx(list(split.trials.validation_nll))
    assert list(whole.results.nll) == list(split.results.nll)


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_manifest_is_rebuilt_without_training(tmp_path, share):
    record(tmp_path)
    before, _ = record(tmp_path, redo=["fixed"] if share else [])
    content = (tmp_path / "study.json").read_bytes()
    (tmp_path / "study.json").write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match="rebuilds it"):
        load_results(tmp_path)
    after, jobs = record(tmp_path, source=tmp_path)
    assert (jobs, list(after.results.kept_model)) == ([], list(before.results.kept_model))


def test_rows_that_move_in_the_file_are_numbered_anew_without_training(tmp_path):
    houses, path = examples.houses(), tmp_path / "houses.csv"
    source = {**TINY, "datasets": "own", "data": {"own": {"table": str(path), "target": "price"}}}
    houses.to_csv(path, index=False)
    record(tmp_path / "out", source=source)
    before = load_predictions(tmp_path / "out")
    pd.concat([houses[:1].assign(price=None), houses]).to_csv(path, index=False)
    assert trained(record(tmp_path / "out", source=source)[1]) == 0
    after = load_predictions(tmp_path / "out")
    pd.testing.assert_frame_equal(after, before.assign(row=before.row + 1))
