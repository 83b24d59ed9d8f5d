"""Temperature and variance scaling, against SciPy and closed forms."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, special, stats
from sklearn.metrics import log_loss

from datamodules.core.errors import InputError
from study import run_study
from study.likelihoods.categorical import Categorical
from study.likelihoods.gaussian import Mixture
from study.posthoc.scaled import Scaled
from study.predict.command import for_table
from study.predict.finding import Wanted, find_model
from tests import examples
from tests.helpers import TINY, mlflow_runs, record, trained


def fitted(prediction, targets):
    (step := Scaled()).fit([(prediction, targets)])
    return step


@pytest.mark.parametrize("truth", [0.3, 4.0])
def test_the_temperature_is_the_one_that_scipy_finds(truth):
    logits = 3 * torch.randn(2, 2000, 4)
    prediction = Categorical().combine(logits)
    logarithms = prediction.probabilities.double().log().numpy()
    y = torch.multinomial(torch.tensor(special.softmax(logarithms / truth, 1)), 1)[:, 0]

    def nll(t):
        return log_loss(y, special.softmax(logarithms / t, 1))

    best = optimize.minimize_scalar(
        lambda t: 2000 * nll(t) + 2 * min(np.log(t), 0) ** 2, bounds=(0.05, 20)
    )
    step = fitted(prediction, y)
    assert step.factor.item() == pytest.approx(best.x, rel=2e-3) == pytest.approx(truth, rel=0.2)
    assert step(prediction).nll(y).mean().item() == pytest.approx(nll(best.x), abs=1e-5)
    assert torch.equal(step(prediction).guess, prediction.guess)


def test_rows_without_an_error_do_not_ask_for_a_temperature_of_zero():
    prediction = Categorical().combine([torch.tensor([[0.0, 5.0]] * 50)])
    assert 0.7 < fitted(prediction, torch.ones(50).long()).factor < 1


def test_a_temperature_changes_no_guess_even_where_it_rounds_two_classes_together():
    prediction = Categorical().combine([torch.tensor([[0.0, 3e-7, -1.0]])])
    (step := Scaled()).factor.fill_(100)
    scaled, _ = step(prediction).points(torch.tensor([1]))
    assert scaled.probabilities[0, 0] == scaled.probabilities[0, 1]
    assert scaled.guess == prediction.guess == 1


def test_one_gaussians_factor_is_the_mean_squared_z_score():
    means, variances, y = torch.randn(1, 500), torch.rand(1, 500) + 0.1, 3 * torch.randn(500)
    step = fitted(Mixture(means, variances), y)
    assert step.factor.item() == pytest.approx(
        ((y - means) ** 2 / variances).mean().item(), rel=1e-3
    )


def test_a_mixture_is_stretched_about_its_mean():
    (step := Scaled()).factor.fill_(4)
    scaled = step(Mixture(torch.tensor([[1.0], [3.0]]), torch.ones(2, 1)))
    assert [scaled.guess, scaled.aleatoric, scaled.epistemic] == [2, 4, 4]
    expected = -np.log(stats.norm.pdf(1, [0, 4], 2).mean())
    assert scaled.nll(torch.ones(1)).item() == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("refit", ["false", "true"])
def test_it_trains_nothing_more_and_cures_overconfidence(tmp_path, refit):
    overfit = "model.hidden=64,64", "train.steps=500", "length_scale=0", "validation.checks=1"
    overfit += ("validation.calibration=0",)
    overfit += "datasets=diabetes,breast-cancer", "train.rows=40", f"refit={refit}"
    record(tmp_path, "methods=none", *overfit)
    tables, jobs = record(tmp_path, "methods=none,none+scaled", *overfit)
    assert trained(jobs) == 0
    plain, scaled = (rows.reset_index() for _, rows in tables.results.groupby("method"))
    assert scaled.accuracy.equals(plain.accuracy)
    assert list(scaled.rmse) == pytest.approx(list(plain.rmse), nan_ok=True)
    assert (scaled.groupby("dataset").nll.mean() < plain.groupby("dataset").nll.mean()).all()
    assert (scaled.seconds > plain.seconds).all()


@pytest.mark.slow
def test_it_is_in_mlflow_the_report_and_its_saved_model(tmp_path):
    (frame := examples.houses(200)).to_csv(path := tmp_path / "t.csv", index=False)
    study = {**TINY, "data": {"t": {"table": str(path), "target": "town"}}, "datasets": "t"}
    methods = ["none", "none+scaled", "constant"]
    results = run_study({**study, "methods": methods}, out=(out := tmp_path / "out"), workers=0)
    logged = {run.info.run_id: run.data.metrics.get("test/nll") for run in mlflow_runs(out)}
    assert list(results.run_id.map(logged)) == pytest.approx(list(results.nll))
    assert list(pd.read_csv(out / "report/tables/results.csv").Method) == methods
    for method in methods:
        for_table(find_model(out, Wanted(None, None, method, 0))[0], path, [], tmp_path / "p.csv")
        rows = pd.read_csv(tmp_path / "p.csv").query("test_row")
        nll = log_loss(frame.town[rows.index], rows.filter(like="probability"))
        assert nll == pytest.approx(results.query("method == @method").nll.iloc[0], 1e-4)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("none+scald", "post-hoc step 'scald'. The nearest is 'scaled'"),
        ("noen+scaled", "The nearest is 'none'"),
        ("constant+scaled", "not a network"),
    ],
)
def test_a_wrong_name_is_refused(tmp_path, method, message):
    with pytest.raises(InputError, match=message):
        record(tmp_path, f"methods={method}")
