"""The linear and boosted references, against scikit-learn."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy import special, stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV, LeaveOneOut
from sklearn.preprocessing import StandardScaler

from datamodules.catalog import DATASETS, Entry
from datamodules.core.errors import InputError
from datamodules.core.splits import Grouped
from datamodules.tables.table import Table
from study import load_predictions
from study.core.specs import Holdout
from study.methods import boosting, linear
from tests.helpers import record, table


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_saved_trees_predict_as_scikit_learns_do(classes):
    data = table(classes)
    x, y, new = data.features, data.targets, np.random.default_rng(1).normal(3, 3, (200, 4))
    outputs = boosting.Boosting().outputs(boosting.Boosting().fit([(x, y)], classes), new)
    model, _ = boosting.fitted(x, y, classes)
    if classes:
        assert special.softmax(outputs, 1) == pytest.approx(model.predict_proba(new))
    else:
        assert outputs[:, 0] == pytest.approx(model.predict(new))


def test_boosting_is_no_weaker_than_the_librarys_defaults():
    data = table(rows=1300)
    x, y = data.features, data.targets
    ours, theirs = boosting.fitted(x[:300], y[:300], 0)[0], HistGradientBoostingRegressor()
    errors = [
        root_mean_squared_error(y[300:], m.predict(x[300:]))
        for m in (ours, theirs.fit(x[:300], y[:300]))
    ]
    assert errors[0] <= errors[1]


def test_ridge_takes_the_penalty_that_leaving_one_out_prefers():
    x, y = table().features[:25], table().targets[:25]
    search = GridSearchCV(
        Ridge(), {"alpha": linear.PENALTIES}, cv=LeaveOneOut(), scoring="neg_mean_squared_error"
    )
    outputs = linear.Linear().outputs(linear.Linear().fit([(x, y)], 0), x)
    assert outputs[:, 0] == pytest.approx(search.fit(x, y).predict(x))


@pytest.mark.parametrize("classes", [2, 3])
def test_classes_get_a_logistic_regression(classes):
    x, y = table(classes).features, table(classes).targets
    found = special.softmax(linear.Linear().outputs(linear.Linear().fit([(x, y)], classes), x), 1)
    models = (LogisticRegression(C=1 / each, max_iter=1000).fit(x, y) for each in linear.PENALTIES)
    assert min(abs(model.predict_proba(x) - found).max() for model in models) < 1e-9
    assert (found.argmax(1) == y).mean() > 0.7


@pytest.mark.parametrize("estimator", [linear.Linear(), boosting.Boosting()])
@pytest.mark.parametrize("seen", [[1], [0, 3], [0, 1, 3]])
def test_a_class_that_training_lacks_is_unlikely_but_possible(estimator, seen):
    x, y = table().features[:30], np.resize(seen, 30)
    found = special.softmax(estimator.outputs(estimator.fit([(x, y)], 4), x), 1)
    assert 0 < found[:, 2].min() <= found[:, 2].max() < 0.001
    assert found[:, seen].sum(1) == pytest.approx(1, abs=0.001)


def test_in_a_study_its_noise_is_that_of_the_validation_rows(tmp_path):
    tables, _ = record(tmp_path, "methods=linear", "seeds=1", "validation.calibration=0")
    diabetes = DATASETS["diabetes"].load(None)
    train, validation, test = (rows[0] for rows in diabetes.split(442, [0]))
    x, y = (
        StandardScaler().fit(diabetes.features[train]).transform(diabetes.features),
        diabetes.targets,
    )
    found = load_predictions(tmp_path).query("inference == 'mc'").prediction
    models = [Ridge(each).fit(x[train], y[train]) for each in linear.PENALTIES]
    (model,) = (m for m in models if np.allclose(m.predict(x[test]), found, atol=1e-3))
    noise = root_mean_squared_error(y[validation], model.predict(x[validation]))
    assert tables.results.nll[0] == pytest.approx(
        -stats.norm.logpdf(y[test], found, noise).mean(), abs=1e-4
    )


def test_images_go_without_them_and_a_study_of_images_alone_is_refused(tmp_path):
    tables, _ = record(tmp_path / "both", "datasets=diabetes,shapes", "methods=constant,linear")
    assert set(tables.results.query("method == 'linear'").dataset) == {"diabetes"}
    with pytest.raises(InputError, match="boosting suits none of the datasets: it is for tables"):
        record(tmp_path / "alone", "datasets=shapes", "methods=constant,boosting")


def copies_of_noise(classes):
    """Each of 200 rows five times. No input tells anything about the target."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=(200, 60))
    y = generator.integers(classes, size=200) if classes else generator.normal(size=200)
    groups = np.arange(200).repeat(5)
    return Table(x[groups], y[groups], tuple("ab"[:classes]), Grouped(groups))


@pytest.mark.slow
@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize("classes", [0, 2])
def test_copies_do_not_lure_a_reference_into_overfitting(classes, refit, tmp_path, monkeypatch):
    data = copies_of_noise(classes)
    monkeypatch.setitem(DATASETS, "diabetes", Entry(data.info.task, "", lambda _: data))
    tables, _ = record(tmp_path, "methods=linear,boosting", "seeds=1", f"refit={refit}")
    saved = tables.results.groupby("method").kept_model.first()

    def spread(estimator, state):
        """Return the outputs' spread before any temperature hides it. The truth has none."""
        return estimator.outputs(state, data.features)[:, 1 if classes else 0].std()

    for estimator in (linear.Linear(), boosting.Boosting()):
        weights = load_file(tmp_path / saved[estimator.name] / "weights.safetensors")
        in_the_study = {name.removeprefix("0/"): values for name, values in weights.items()}
        on_a_random_fifth = estimator.fit([(data.features, data.targets)], classes)
        assert spread(estimator, in_the_study) < spread(estimator, on_a_random_fifth) / 2


def test_a_class_that_only_the_validation_rows_hold_is_left_out_of_the_choice():
    x, y = table(3).features, table(3).targets
    holdout = Holdout([(x[y < 2], y[y < 2])], [(x, y)])
    for estimator in (linear.Linear(), boosting.Boosting()):
        state = estimator.fit(holdout.training, 3, holdout)
        assert set(estimator.outputs(state, x).argmax(1)) == {0, 1}
