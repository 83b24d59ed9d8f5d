"""What a release stored opens whole in every later one.

The folders under fixtures/format-1 were written by the first release, from the files of
tests/examples.py, and so were the predictions and tables beside them.
"""

import io
import json
import shutil

import mlflow.pyfunc
import pandas as pd
import pytest
import yaml

from datamodules.core.errors import InputError
from study import load_results
from study.analysis.selection import Selection
from study.config import loading
from study.config.keys import STUDY_KEYS
from study.core.records import Evaluation
from study.core.requests import EvaluationRequest, FitRequest
from study.core.specs import FitSpec
from study.engines.lightning.module import DropoutModule
from study.identity import LATER_KEYS
from study.metrics import METRICS
from study.predict.command import for_images, for_table
from study.predict.finding import Wanted, find_model
from study.store.configs import load_config
from study.store.folder import StudyFolder
from study.store.tables import StudyTables
from study.tracking.entries import run_entry
from tests import examples
from tests.helpers import ROOT, record, trained
from tests.report.tables import tables_of

FIXTURES = ROOT / "tests/fixtures/format-1"


@pytest.fixture
def copy_of(tmp_path):
    """A folder of the first release, beside the files that its config names."""
    examples.houses().to_csv(tmp_path / "houses.csv", index=False)
    examples.pets(tmp_path / "pets")
    for card in FIXTURES.glob("finished/models/*/model.json"):
        for code in json.loads(card.read_text())["own"].values():
            for name, text in code["sources"] if isinstance(code, dict) else ():
                (tmp_path / name).write_text(text)

    def copy_of(name):
        folder = shutil.copytree(FIXTURES / name, tmp_path / name)
        config = folder / "config.yaml"
        config.write_text(config.read_text().replace("/example", str(tmp_path)))
        return folder

    return copy_of


def assert_tables_as_written(folder, name):
    tables = StudyTables.of(StudyFolder(folder))
    for path in (FIXTURES / name).glob("*.csv"):
        written = pd.read_csv(path, dtype={"rates": str})
        written = written.drop(columns=["run_id", "calibration_rmse"], errors="ignore")
        found = getattr(tables, path.stem)[written.columns].replace("", None)
        written = written.dropna(axis=1, how="all")
        if "coverage_95" in written:  # Classes had none then.
            found["coverage_95"] = found.coverage_95.where(found.task == "regression")
        pd.testing.assert_frame_equal(
            found[written.columns], written, check_dtype=False, rtol=1e-12
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["diabetes", "finished"])
def test_a_folder_gives_the_same_values_and_trains_nothing(name, copy_of):
    assert_tables_as_written(folder := copy_of(name), name)
    stamps = [run_entry(run).stamp for run in StudyFolder(folder).finished_runs()]
    for again in (False, True):  # The first run adds the saved models' predictions.
        tables, jobs = record(folder, source=folder)
        assert not (jobs if again else trained(jobs))
        assert [run_entry(run).stamp for run in tables.runs] == stamps  # MLflow keeps its runs.
        assert_tables_as_written(folder, name)


def test_the_report_gives_the_same_tables():
    tables = tables_of(Selection([StudyFolder(FIXTURES / "finished")]))
    for path in FIXTURES.glob("tables/*.csv"):
        found = pd.read_csv(io.StringIO(tables[path.stem].csv()))
        written = pd.read_csv(path)
        # The formula of the one has changed since, and the level of the other.
        changed = written.columns.str.startswith(("Calibration RMSE", "95% interval"))
        written = written.loc[:, ~changed]
        if "Against" in written:  # It now has the controls too.
            found = found[found.Against.isin(written.Against)].reset_index(drop=True)
        if "Layer" in written:  # It now has the rates of a user's own method too.
            found = found[found.Dataset != "custom"].reset_index(drop=True)
        pd.testing.assert_frame_equal(found[written.columns], written, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(FIXTURES.glob("predictions/*")), ids=lambda path: path.stem)
def test_a_saved_model_predicts_the_same(path, tmp_path):
    dataset, method = path.stem.split("-", 1)
    model, _ = find_model(FIXTURES / "finished", Wanted(dataset, None, method, None))
    if dataset == "pets":
        for_images(model, examples.pets(tmp_path / "pets"), tmp_path / "out.csv")
    else:
        examples.houses().to_csv(tmp_path / "houses.csv", index=False)
        for_table(model, tmp_path / "houses.csv", [], tmp_path / "out.csv")
    found = pd.read_csv(tmp_path / "out.csv")[:5].drop(columns="out_of_range", errors="ignore")
    pd.testing.assert_frame_equal(found, pd.read_csv(path), rtol=1e-4, atol=1e-6)


def test_mlflow_finds_the_loader_that_a_saved_model_names():
    run = load_results(FIXTURES / "finished").query("method == 'ensemble'").iloc[0]
    found = mlflow.pyfunc.load_model(str(FIXTURES / "finished" / run.kept_model))
    expected = pd.read_csv(FIXTURES / "predictions/houses-ensemble.csv").prediction
    assert list(found.predict(examples.houses()).prediction[:5]) == pytest.approx(
        list(expected), 1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("test.samples=7", 0),
        ("methods=none+scaled,search+scaled,concrete-heldout+scaled,ensemble+scaled", 0),
        ("search.trials=4", 1),
    ],
)
def test_its_fits_serve_new_evaluations_and_longer_studies(change, expected, copy_of):
    folder = copy_of("finished")
    sweep = ["sweep=null"] if expected else []
    tables, jobs = record(folder, "datasets=houses", change, *sweep, source=folder)
    assert (trained(jobs), set(tables.results.status)) == (expected, {"ok"})
    if change == "test.samples=7":  # Without dropout, the number of samples changes nothing.
        before, after = (
            t.query("inference == 'mean'")
            for t in (load_results(FIXTURES / "finished"), tables.results)
        )
        assert list(after.nll) == pytest.approx(list(before.query("dataset == 'houses'").nll), 1e-5)


@pytest.mark.slow
def test_its_heldout_rule_trains_no_more_and_the_folder_loses_nothing(copy_of):
    folder = copy_of("finished")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    longer = "datasets=houses", "seeds=2", "sweep=null"
    with pytest.raises(InputError, match=r"Add heldout\.noise=gaussian heldout\.pool=checked"):
        record(folder, *longer, source=folder)
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before

    assert not trained(record(folder, source=folder)[1])  # It is now of the present format.
    with pytest.raises(InputError, match="a rule that has been removed"):
        record(folder, *longer, source=folder)

    _, jobs = record(
        folder, *longer, "heldout.noise=gaussian", "heldout.pool=checked", source=folder
    )
    assert trained(jobs) == 1 + 3 + 1 + 2  # The other methods' first seeds are reused.
    assert "heldout.noise" not in (folder / "config.yaml").read_text()
    back = "seeds=1", "heldout.noise=relaxed", "heldout.pool=all"
    assert not trained(record(folder, *back, source=folder)[1])


@pytest.mark.slow
def test_all_its_weights_reach_their_recorded_validation_scores(copy_of, monkeypatch):
    """That check stands in for the checksums which they lack, and must raise no false alarm."""
    monkeypatch.setattr("study.scheduling.jobs._NLL_TOLERANCE", 1e-4)
    tables, _ = record(folder := copy_of("finished"), "test.samples=7", source=folder)
    assert set(tables.results.dataset) == {"houses", "custom", "pets"}
    assert set(tables.results.status) == {"ok"}


@pytest.mark.slow
def test_a_shift_of_its_images_trains_nothing(copy_of):
    tables, jobs = record(folder := copy_of("finished"), "shift=blur", source=folder)
    assert (trained(jobs), set(tables.shift.dataset)) == (0, {"pets"})


def test_a_new_metric_leaves_its_saved_models_as_they_are(copy_of, monkeypatch):
    folder = copy_of("finished")
    before = {path: path.read_bytes() for path in folder.glob("models/*/*")}
    monkeypatch.setitem(METRICS, "again", METRICS["rmse"])
    results = record(folder, "datasets=houses", "sweep=null", source=folder)[0].results
    assert list(results.again) == pytest.approx(list(results.rmse))
    assert {path: path.read_bytes() for path in before} == before


def test_a_crashed_evaluation_is_not_taken_for_the_fit_with_its_key(copy_of):
    folder = StudyFolder(copy_of("finished"))
    fit = FitRequest(next(iter(folder.evaluations)), FitSpec(0))
    del folder.evaluations[fit.key]
    folder.add([Evaluation(key=fit.key, status="failed")])
    assert folder.cached_record(fit).status == "ok"
    assert folder.cached_record(EvaluationRequest(fit.key, (fit,))).status == "failed"


def test_runs_that_its_last_plan_did_not_list_are_found_again(copy_of):
    manifest = json.loads(((folder := copy_of("finished")) / "study.json").read_text())
    (folder / "study.json").write_text(json.dumps(manifest | {"arms": manifest["arms"][:1]}))
    assert not trained(record(folder, source=folder)[1])


def test_a_killed_study_goes_on_from_its_last_step(copy_of, monkeypatch):
    """It was killed in the eleventh step of a search's third trial."""
    folder, step, taken = copy_of("killed"), DropoutModule.training_step, []
    record(folder.with_name("warm-up"), "methods=none", "train.steps=1", source=folder)
    monkeypatch.setattr(DropoutModule, "training_step", lambda m, b: taken.append(1) or step(m, b))
    tables, jobs = record(folder, source=folder)
    assert (trained(jobs), len(taken)) == (1, 10)
    assert sum(isinstance(job.requests[0], FitRequest) for job in jobs) == 1
    unbroken = pd.read_csv(FIXTURES / "unbroken.csv")
    assert list(tables.results.nll) == pytest.approx(list(unbroken.nll), rel=1e-3)


def test_a_stored_config_keeps_its_meaning_when_the_defaults_change(copy_of, tmp_path, monkeypatch):
    """As if `model.activation` had been added since, with a new default, and `train.lr` changed."""
    config = yaml.safe_load((path := copy_of("finished") / "config.yaml").read_text())
    monkeypatch.setitem(LATER_KEYS, "model.activation", config.pop("model.activation"))
    path.write_text(yaml.safe_dump(config))
    conf = shutil.copytree(loading.CONF, tmp_path / "conf")
    defaults = (conf / "defaults.yaml").read_text()
    (conf / "defaults.yaml").write_text(
        defaults.replace("silu", "relu").replace("lr: 0.", "lr: 0.0")
    )
    monkeypatch.setattr(loading, "CONF", conf)
    fresh, stored = loading.load_study({}), load_config(path.parent).study
    assert (fresh.model.activation, stored.model.activation) == ("relu", "silu")
    assert fresh.train.lr < stored.train.lr == config["train.lr"]


def test_every_key_since_the_first_release_has_its_old_value_on_file():
    first = yaml.safe_load((FIXTURES / "finished/config.yaml").read_text())
    assert set(STUDY_KEYS) - set(first) == set(LATER_KEYS), "study/identity.py"


def test_a_model_of_a_later_format_is_refused(tmp_path):
    folder = shutil.copytree(next(FIXTURES.glob("finished/models/*")), tmp_path / "model")
    (folder / "model.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="format 99"):
        find_model(folder, Wanted(None, None, None, None))


def test_it_joins_a_new_folder_only_if_that_has_its_recipe(copy_of, tmp_path):
    old = StudyFolder(copy_of("diabetes"))
    for name, keys in (("same", ()), ("other", ["likelihood=student-t"])):
        record(tmp_path / name, "methods=annealed", "sweep=null", *keys, source=old.path)
    assert "annealed" in Selection([old, StudyFolder(tmp_path / "same")]).methods
    with pytest.raises(InputError, match="likelihood is gaussian in one and student-t"):
        Selection([old, StudyFolder(tmp_path / "other")])


@pytest.mark.slow
def test_a_truncated_manifest_is_rebuilt(copy_of):
    folder = copy_of("finished")
    (folder / "study.json").write_text("{")
    assert trained(record(folder, source=folder)[1]) == 0
