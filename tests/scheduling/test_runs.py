"""What methods may ask for, what they share, and what is evaluated without training."""

import re

import pytest

from study.commands.preparation import prepare
from study.core.specs import FitSpec, Given, PredictorSpec
from study.methods import METHODS
from study.methods.base import Method
from study.metrics import METRICS, NUMBERS, Metric
from study.saved_models.loading import SavedModel
from study.scheduling import jobs as work
from study.scheduling.time_estimator import TimeEstimator
from study.scheduling.timed_steps import time_plan
from study.tracking.entries import run_entry
from tests.helpers import ROOT, TINY, record, trained
from tests.scheduling.simulated import time_steps_on_a_fake_clock


def mc(tables):
    return tables.results.query("inference == 'mc'").set_index(["method", "condition", "seed"])


@pytest.fixture
def register(monkeypatch):
    def register(specs_for, rule="fixed"):
        def procedure(settings, seed, seeds):
            return PredictorSpec((yield specs_for(seed)))

        monkeypatch.setitem(METHODS, "mine", Method("", "control", procedure, rule))

    return register


def test_a_fit_that_several_methods_ask_for_trains_once_and_each_pays_for_it(tmp_path):
    tables, jobs = record(tmp_path, "methods=none,ensemble,fixed,search", "ensemble.size=2")
    assert trained(jobs) == 2 * (2 + 3)
    costs = mc(tables).xs(0, level="seed").droplevel("condition")
    assert costs.trainings.to_dict() == {"none": 1, "ensemble": 2, "fixed": 1, "search": 3}
    assert costs.seconds["fixed"] == tables.trials.seconds[0]
    assert costs.nll["fixed"] == tables.trials.test_nll[0]


def test_a_method_asks_for_fits_with_any_settings(tmp_path, register):
    changes = {"train.lr": 0.03, "model.hidden": [3]}
    register(lambda seed: [FitSpec(seed, "fixed", Given(0.2), changes)])
    asked, _ = record(tmp_path, "methods=mine")
    direct, jobs = record(tmp_path, "methods=fixed", "train.lr=0.03", "model.hidden=3")
    assert not jobs  # It is the very same fit.
    assert list(asked.results.nll) == list(direct.results.nll)
    assert set(asked.results.settings) == {"train.lr=0.03 model.hidden=3"}
    assert direct.results.settings.isna().all()
    assert run_entry(asked.runs[0]).params["train.lr"] == "0.03"
    assert set(asked.dropout.layer) == {"input", "hidden1"}


def test_fits_of_different_shapes_are_pooled_and_saved(tmp_path, register):
    register(lambda seed: [FitSpec(seed, settings={"model.hidden": [n]}) for n in (3, 4)], "off")
    tables, _ = record(tmp_path, "methods=mine")
    assert (tables.results.epistemic > 0).all()
    networks = SavedModel(tables.runs[0].model).networks
    assert [network.stack.shapes[0][0] for network, _ in networks] == [3, 4]


@pytest.mark.parametrize(
    ("spec_for", "message"),
    [
        (lambda seed: FitSpec(seed + 1), "fits of its own seed"),
        (lambda seed: FitSpec(seed, "elbo", Given(0.1)), "must list temperature"),
        (lambda seed: FitSpec(seed, settings={"train.rl": 1}), "The nearest is 'train.lr'"),
    ],
)
def test_a_faulty_method_is_refused_before_any_training(tmp_path, register, spec_for, message):
    register(lambda seed: [spec_for(seed)])
    with pytest.raises(ValueError, match=message):
        prepare(TINY, ["methods=mine"], tmp_path)


@pytest.mark.slow
def test_other_test_samples_train_only_what_was_not_saved(tmp_path):
    study = "methods=search,concrete", "sweep.init_p=0.3", "keep_models=1", "search.first=0.7"
    before, _ = record(tmp_path, *study)
    planned = sum(load.to_train for load in prepare(tmp_path, ["test.samples=9"]).loads)
    after, jobs = record(tmp_path, "test.samples=9", source=tmp_path)
    tested = before.trials.query("seed == 1").test_nll.count()
    assert planned == trained(jobs) == 2 + tested
    assert {r.spec.seed for job in jobs for r in job.requests if hasattr(r, "spec")} == {1}
    direct, _ = record(tmp_path / "direct", *study, "test.samples=9")
    assert list(mc(after).nll) == list(mc(direct).nll) != list(mc(before).nll)
    assert after.trials.test_nll.equals(direct.trials.test_nll)


def test_no_weights_stay_where_no_model_is_saved_and_none_are_stored_twice(tmp_path):
    record(tmp_path / "none", "methods=search", "keep_models=0")
    record(tmp_path / "all", "methods=fixed")
    assert not [*tmp_path.glob("none/[cm]*/**/*.safetensors"), *tmp_path.glob("all/checkpoints/*")]


def test_a_new_metric_is_computed_from_the_saved_models(tmp_path, monkeypatch):
    record(tmp_path, "keep_models=1")
    monkeypatch.setitem(METRICS, "again", Metric("Again", "lower", NUMBERS, "pointwise:Rmse"))
    tables, jobs = record(tmp_path, "keep_models=1")
    assert trained(jobs) == 0
    assert mc(tables).again.tolist() == pytest.approx(
        [mc(tables).rmse.iloc[0], float("nan")], nan_ok=True
    )
    assert not record(tmp_path, "keep_models=1")[1]


def test_a_crashed_evaluation_is_tried_again_without_training(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("study.metrics.evaluation.evaluate", lambda *_: 1 / 0)
        assert set(record(tmp_path, "keep_models=0")[0].results.status) == {"failed"}
    tables, jobs = record(tmp_path, "keep_models=0")
    assert (trained(jobs), set(tables.results.status)) == (0, {"ok"})


def test_a_crashed_evaluation_spares_the_others_of_its_job(tmp_path, monkeypatch):
    evaluate = work.evaluate
    monkeypatch.setattr(work, "evaluate", lambda s, r: 1 / r.fits[0].spec.seed and evaluate(s, r))
    assert mc(record(tmp_path)[0]).status.tolist() == ["failed", "ok"]


def test_weights_that_were_not_saved_count_for_the_arm_that_needs_them(tmp_path, monkeypatch):
    record(tmp_path, "methods=none", "keep_models=0", "train.steps=200", "validation.samples=3")
    loads = prepare(tmp_path, ["methods=none,none+scaled"]).loads
    assert [load.to_train for load in loads] == [0, 2]

    time_steps_on_a_fake_clock(monkeypatch)
    examples = 4 * 3 * 80 + 44  # Four validations with three samples of 80 rows, and 44 test rows.
    forecast = TimeEstimator(loads, time_plan(loads, 1)).predict(loads, 1)
    assert forecast == pytest.approx(2 * (200 * 0.03 + examples * 0.002))


@pytest.mark.parametrize("count", [2, 4])
def test_rates_that_do_not_match_the_layers_are_refused(count):
    with pytest.raises(ValueError, match=f"{count} rates were given for 3 layers"):
        Given([0.1, 0.2, 0.3, 0.4][:count]).start(["input", "hidden1", "hidden2"])


def test_no_code_outside_the_methods_holds_a_methods_name():
    """Some are other things' names too, such as a dataset's, so those count beside `method`."""
    unique = "|".join(name for name in METHODS if "-" in name)
    compared = rf"""method\b.{{0,12}}(==|!=| in )[ (]*["']({"|".join(METHODS)})["']"""
    held = rf"""["']({unique})["']|{compared}"""
    assert re.search(held, "arm.method in ('none', 'ensemble')")
    files = (ROOT / "study").rglob("*.py")
    outside = [path for path in files if path.parent.name not in ("methods", "config")]
    holding = {path.name for path in outside if re.search(held, path.read_text())}
    # These two only give methods their labels and colours, and have a default for any other.
    assert holding == {"labels.py", "palette.py"}
