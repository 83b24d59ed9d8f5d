"""The metrics for pixels, and pixels without a label."""

import pickle

import numpy as np
import pytest
import torch
from sklearn import metrics

from datamodules.builtin import camvid
from datamodules.core.descriptions import DatasetInfo
from study.likelihoods.categorical import Categorical
from study.metrics import METRICS
from study.metrics.evaluation import score
from study.metrics.retention import Retention
from study.metrics.scorer import scorer_for


def predicted(targets, guesses, classes=3):
    logits = 5.0 * torch.eye(classes)[torch.as_tensor(guesses).long()].movedim(-1, 1)
    return Categorical(255).combine([logits]), torch.as_tensor(targets).long()


def scores(targets, guesses, batch=99, classes=3):
    parts = (slice(first, first + batch) for first in range(0, len(targets), batch))
    info = DatasetInfo("segmentation", "", 3, ("",) * classes, 1, 1, 1, True)
    return score((predicted(targets[part], guesses[part], classes) for part in parts), info, 1.0)


def test_an_absent_class_is_left_out():
    found = scores([[0, 1, 0, 0]], [[0, 1, 0, 1]])
    assert found.metrics["miou"] == pytest.approx(0.583333, abs=1e-6)
    assert found.class_iou == pytest.approx([2 / 3, 1 / 2, np.nan], nan_ok=True)


@pytest.mark.parametrize("batch", [1, 2])
def test_miou_comes_from_one_pooled_matrix(batch):
    found = scores([[0, 0, 0, 0], [0, 0, 1, 1]], [[0, 0, 0, 0], [0, 1, 1, 1]], batch)
    assert found.metrics["miou"] == pytest.approx(0.75)


def test_void_pixels_count_nowhere():
    found = scores([[2, 1, 0, 255], [255] * 4], [[2, 1, 0, 1], [0] * 4], batch=1)
    assert found.metrics["miou"] == 1
    assert found == scores([[2, 1, 0]], [[2, 1, 0]])


def test_the_loss_ignores_void_and_survives_an_all_void_batch():
    task, logits = Categorical(255), torch.randn(1, 3, 4, requires_grad=True)
    targets = torch.tensor([[2, 255, 0, 1]])
    expected = torch.nn.functional.cross_entropy(logits, targets, ignore_index=255)
    assert task.mean(task.nll(logits, targets), targets).item() == pytest.approx(expected.item())
    void = torch.full((1, 4), 255)
    loss = task.mean(
        task.nll(logits, void) + task.combined_nll(torch.stack([logits] * 2), void), void
    )
    loss.backward()
    assert (loss.item(), logits.grad.abs().sum().item()) == (0, 0)


def test_the_state_does_not_grow_and_counts_stay_exact():
    names = [name for name, metric in METRICS.items() if "segmentation" in metric.tasks]
    scorers = {name: scorer_for(name, 3, 1.0) for name in names} | {"": Retention(3, 1.0)}

    def update(targets, guesses):
        prediction, targets = predicted(targets, guesses)
        for scorer in scorers.values():
            scorer.update(*prediction.points(targets))
        return len(pickle.dumps(scorers))

    sizes = [update(torch.randint(3, (1, 50)), torch.randint(3, (1, 50))) for _ in range(200)]
    assert sizes[-1] == pytest.approx(sizes[0], abs=100)
    scorers["miou"].confusion[0, 0] = 40_000_000
    update([[0]], [[0]])
    assert scorers["miou"].confusion[0, 0].item() == 40_000_001


@pytest.mark.slow
def test_miou_agrees_with_scikit_learn_on_real_masks(real_data):
    masks = np.stack([frame.read()[1] for frame in camvid.load(real_data).test[::20]])
    guesses = np.roll(masks, (3, 5), (1, 2)) % 11
    found, labelled = scores(masks, guesses, batch=5, classes=11), masks != 255
    expected = metrics.jaccard_score(masks[labelled], guesses[labelled], average=None)
    assert found.class_iou == pytest.approx(expected)
    assert found.metrics["miou"] == pytest.approx(expected.mean())
    assert found.metrics["accuracy"] == pytest.approx((masks == guesses)[labelled].mean())


def test_samples_of_large_frames_combine_as_by_the_formulas():
    samples = 5 * torch.randn(3, 2, 4, 150, 100, generator=torch.Generator().manual_seed(0))
    samples[:, :, 3, :10] = -torch.inf
    found, each = Categorical().combine(samples), samples.double().softmax(2)
    entropies = torch.special.entr(each).sum(2)
    torch.testing.assert_close(found.probabilities, each.mean(0).float())
    torch.testing.assert_close(found.aleatoric, entropies.mean(0).float())
    torch.testing.assert_close(found.log_bound, (each.amax(0) / 3).log().float())
    assert torch.equal(found.guess, found.probabilities.argmax(1))
