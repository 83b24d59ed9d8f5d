"""The metrics for classes, against known values and other libraries."""

import numpy as np
import pytest
import torch
from sklearn import metrics
from torchmetrics.functional.classification import multiclass_calibration_error

from datamodules.core.descriptions import DatasetInfo
from study.likelihoods.categorical import Categorical
from study.metrics.auroc import auroc
from study.metrics.evaluation import score


def scores(samples, targets, batch=10**9):
    """Score the samples' probabilities, (samples, points, classes)."""
    logits = torch.as_tensor(samples, dtype=torch.float64).log()
    info = DatasetInfo("classification", "", 1, ("",) * logits.shape[2], 1, 1, 1, True)
    predictions = map(Categorical().combine, logits.split(batch, 1))
    return score(zip(predictions, torch.as_tensor(targets).split(batch), strict=True), info, 1.0)


def test_entropy_splits_into_aleatoric_and_epistemic():
    found = scores([[[0.9, 0.1]], [[0.5, 0.5]]], [0]).metrics
    assert found["nll"] == pytest.approx(0.356675, abs=1e-6)
    assert found["aleatoric"] == pytest.approx(0.509115, abs=1e-6)
    assert found["epistemic"] == pytest.approx(0.101749, abs=1e-6)


def test_certain_predictions_fall_in_the_end_bins():
    found = scores([[[0.95, 0.05], [1.0, 0.0]]], [0, 1])
    assert found.metrics["ece"] == pytest.approx(0.475)
    assert found.reliability.counts == [2, 0, 0, 0, 0, 0, 0, 0, 0, 2]
    chance = 0.975 * 0.025 / 2
    assert found.metrics["calibration_rmse"] == pytest.approx(np.sqrt(0.475**2 - chance))


@pytest.mark.parametrize("batch", [13, 1000])
def test_metrics_agree_with_scikit_learn_and_torchmetrics(batch):
    generator = np.random.default_rng(0)
    samples, y = generator.dirichlet([0.3] * 4, (3, 300)), generator.integers(4, size=300)
    found, mean = scores(samples, y, batch).metrics, samples.mean(0)
    ece = multiclass_calibration_error(torch.tensor(mean), torch.tensor(y), 4, n_bins=10)
    assert found["accuracy"] == metrics.accuracy_score(y, mean.argmax(1))
    assert found["nll"] == pytest.approx(metrics.log_loss(y, mean))
    assert found["auroc"] == pytest.approx(metrics.roc_auc_score(y, mean, multi_class="ovr"))
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(y, mean))
    assert found["ece"] == pytest.approx(ece.item(), abs=1e-6)


def test_a_confident_mistake_keeps_a_finite_nll():
    logits = torch.tensor([0.0, -300.0]).view(1, 1, 2, 1).expand(2, -1, -1, -1)
    nlls = [Categorical().combine(logits[:n]).nll(torch.tensor([[1]])).item() for n in (1, 2)]
    assert nlls == pytest.approx([300, 300 + np.log(2)])  # exact for one sample, else a bound


def test_heldout_nll_is_that_of_the_mean_probabilities():
    samples = torch.tensor([[0.9, 0.1], [0.5, 0.5]]).log().view(2, 1, 2, 1)
    found = Categorical().combined_nll(samples, torch.tensor([[0]])).item()
    assert found == pytest.approx(0.356675, abs=1e-6)


def test_auroc_agrees_with_scikit_learn_under_ties():
    negatives, positives = torch.randint(10, (1, 80)), torch.randint(3, 12, (1, 50))
    expected = metrics.roc_auc_score([0] * 80 + [1] * 50, torch.cat([negatives[0], positives[0]]))
    assert auroc(negatives, positives) == pytest.approx(expected)
