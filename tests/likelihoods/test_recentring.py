"""Under the defaults, `prediction` is the mean of a skewed target, and its interval covers."""

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from benchmarks.skewed_targets import KINDS, draw
from datamodules.catalog import DATASETS, Entry
from datamodules.core.splits import Fixed
from datamodules.tables.table import Table
from study import load_predictions
from study.likelihoods.gaussian import Mixture
from study.likelihoods.recentring import Recentring
from tests.helpers import record

pytestmark = pytest.mark.slow

DEFAULTS = {"datasets": "diabetes", "seeds": 1, "test.samples": 20, "train.device": "cpu"}


def study_of_file(frame, folder, *settings):
    frame.to_csv(folder / "t.csv", index=False)
    data = {"t": {"table": str(folder / "t.csv"), "target": "target"}}
    source = DEFAULTS | {"datasets": "t", "data": data}
    return record(folder / "out", *settings, source=source)[0].results.query("inference == 'mc'")


def test_it_finds_the_mean_and_the_long_tail_of_an_exponential():
    scales = torch.linspace(1, 3, 40_000)
    targets = scales * torch.tensor(stats.expon.rvs(size=len(scales), random_state=0)).float()
    at_the_median = Mixture(np.log(2) * scales[None], scales.square()[None])
    recentring = Recentring()
    assert torch.equal(recentring(at_the_median).interval[1], at_the_median.interval[1])

    recentring.fit([(at_the_median, targets)], [(at_the_median, targets)])
    prediction = recentring(at_the_median)
    low, high = prediction.interval
    np.testing.assert_allclose(prediction.guess, scales, rtol=0.02)
    np.testing.assert_allclose(high, stats.expon.ppf(0.975) * scales, rtol=0.02)
    np.testing.assert_allclose(low, (1 + stats.norm.ppf(0.025)) * scales, rtol=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_a_study_predicts_the_mean_and_covers(kind, tmp_path, monkeypatch):
    x, y, means = draw(kind, 4000)
    dataset = Table(x, y, split=Fixed(validation=400, test=1500))
    monkeypatch.setitem(DATASETS, "diabetes", Entry("regression", "", lambda _: dataset))
    tables, _ = record(tmp_path, "methods=concrete-heldout", "keep_models=0", source=DEFAULTS)
    scores = tables.results.set_index("inference")
    for inference, rows in load_predictions(tmp_path).groupby("inference"):
        assert rows.prediction.mean() == pytest.approx(means[rows.row].mean(), rel=0.2)
        covered = rows.target.between(rows.lower_95, rows.upper_95).mean()
        assert 0.91 < covered < 0.995
        assert scores.coverage_95[inference] == pytest.approx(covered, abs=0.001)


def test_the_references_intervals_cover_rare_events_too(tmp_path):
    """A symmetric interval ends below 1 here, and so misses every event."""
    x, y, _ = draw("counts", 6000)
    frame = pd.DataFrame(x, columns=["a", "b", "c"]).assign(target=1.5 * y)
    methods = "methods=constant,linear,boosting"
    plain = study_of_file(frame, tmp_path, methods, "likelihood=student-t")
    results = study_of_file(frame, tmp_path, methods)
    assert plain.coverage_95.mean() < 0.91 < results.coverage_95.min()
    for run in results.itertuples():
        rows = mlflow.pyfunc.load_model(str(tmp_path / "out" / run.kept_model)).predict(frame)
        assert frame.target.between(rows.lower_95, rows.upper_95).mean() > 0.91


@pytest.mark.parametrize("refit", [False, True])
def test_saved_models_of_claims_predict_as_their_study_did(refit, tmp_path):
    generator = np.random.default_rng(0)
    risk = generator.uniform(size=2000)
    claims = (generator.random(2000) < 0.4 * risk) * generator.gamma(2, 650, 2000)
    frame = pd.DataFrame({"risk": risk, "age": generator.uniform(20, 70, 2000), "target": claims})
    methods = "methods=none,none+scaled,none+laplace,none+conformal,concrete-heldout"
    results = study_of_file(frame, tmp_path, methods, f"refit={refit}", "train.steps=1000")
    stored = load_predictions(tmp_path / "out").query("inference == 'mc'")
    assert (results.passes > 0).all()
    for run in results.itertuples():
        rows = mlflow.pyfunc.load_model(str(tmp_path / "out" / run.kept_model)).predict(frame)
        assert rows.prediction.mean() == pytest.approx(0.2 * 1300, rel=0.2)
        assert frame.target.between(rows.lower_95, rows.upper_95).mean() > 0.91
        if run.method != "concrete-heldout":  # Its masks differ from the test's.
            tested, columns = stored[stored.method == run.method], ["prediction", "upper_95"]
            np.testing.assert_allclose(rows.loc[tested.row, columns], tested[columns], atol=0.1)


@pytest.mark.parametrize("rows", [800, 3000])
def test_rare_large_targets_that_a_column_explains_are_predicted(rows, tmp_path):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(rows, 2)), columns=["x0", "x1"])
    frame["intensive_care"] = large = generator.permutation(rows) < 0.015 * rows
    usual = 400 + 100 * frame.x0 + generator.normal(0, 100, rows)
    frame["target"] = usual.mask(large, generator.normal(30_000, 2500, rows))
    (run,) = study_of_file(frame, tmp_path, "methods=concrete-heldout").itertuples()
    model = mlflow.pyfunc.load_model(str(tmp_path / "out" / run.kept_model))
    predictions = model.predict(frame).prediction
    assert predictions[large].mean() == pytest.approx(30_000, rel=0.1)
    assert predictions[~large].mean() == pytest.approx(400, rel=0.1)
