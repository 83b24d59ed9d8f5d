"""The reference that ignores its inputs, against scikit-learn's dummy estimators."""

import numpy as np
import pytest
from scipy import stats
from sklearn.dummy import DummyClassifier, DummyRegressor

from datamodules.builtin import shapes
from datamodules.catalog import DATASETS
from study.methods.constant import Constant
from tests.helpers import record


def test_numbers_get_the_training_mean_and_the_validation_rows_noise(tmp_path):
    tables, _ = record(
        tmp_path, "methods=constant", "seeds=1", "sweep.train.lr=0.1", "validation.calibration=0"
    )
    diabetes = DATASETS["diabetes"].load(None)
    train, validation, test = (diabetes.targets[rows[0]] for rows in diabetes.split(442, [0]))
    mean = DummyRegressor().fit(train, train).predict([0])
    noise = np.sqrt(((validation - mean) ** 2).mean())
    assert set(tables.results.condition) == {"base"}  # It has no learning rate to sweep.
    found = tables.results.iloc[0]
    assert (found.engine, found.steps, found.epistemic) == ("estimator", 0, 0)
    assert found.rmse == pytest.approx(np.sqrt(((test - mean) ** 2).mean()), 1e-5)
    assert found.nll == pytest.approx(-stats.norm.logpdf(test, mean, noise).mean(), abs=1e-4)


def test_classes_get_their_frequencies_with_one_more_of_each():
    y = np.array([0] * 70 + [1] * 27)
    state = Constant().fit([(y[:50], y[:50]), (y[50:], y[50:])], classes=3)
    padded = [*y, 0, 1, 2]
    expected = DummyClassifier().fit(padded, padded).predict_proba([0, 0])
    assert np.exp(Constant().outputs(state, np.zeros(2))) == pytest.approx(expected)


def test_pixels_get_the_commonest_class_and_void_does_not_count(tmp_path):
    tables, _ = record(tmp_path, "datasets=shapes", "methods=constant", "seeds=1")
    parts = shapes.load().train, shapes.load().test
    train, test = (np.ravel([frame.read()[1][:-1] for frame in part]) for part in parts)
    assert tables.results.accuracy[0] == pytest.approx((test == np.bincount(train).argmax()).mean())
