import pickle

import numpy as np
import pytest
import torch
from sklearn import metrics

from datamodules.builtin import camvid
from study.tasks.segmentation import Segmentation


def update(scorer, targets, guesses, classes=3):
    logits = 5.0 * torch.eye(classes)[:, torch.as_tensor(guesses).long().flatten()][None]
    targets = torch.as_tensor(targets).long().view(1, -1)
    scorer.update(Segmentation(classes).combine([logits]), targets)
    return scorer


def scores(targets, guesses, batch=99, classes=3):
    scorer = Segmentation(classes).scorer(1.0)
    for first in range(0, len(targets), batch):
        update(scorer, targets[first : first + batch], guesses[first : first + batch], classes)
    return scorer.compute()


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
    task, logits = Segmentation(3), torch.randn(1, 3, 4, requires_grad=True)
    targets = torch.tensor([[2, 255, 0, 1]])
    expected = torch.nn.functional.cross_entropy(logits, targets, ignore_index=255)
    assert task.nll(logits, targets).item() == pytest.approx(expected.item())
    void = torch.full((1, 4), 255)
    loss = task.nll(logits, void) + task.heldout_nll(torch.stack([logits, logits]), void)
    loss.backward()
    assert (loss.item(), logits.grad.abs().sum().item()) == (0, 0)


def test_the_state_does_not_grow_and_counts_stay_exact():
    scorer = update(Segmentation(3).scorer(1.0), [0, 1], [0, 2])
    size = len(pickle.dumps(scorer))
    for _ in range(200):
        update(scorer, torch.randint(3, (50,)), torch.randint(3, (50,)))
    assert len(pickle.dumps(scorer)) == pytest.approx(size, abs=50)
    scorer.confusion[0, 0] = 40_000_000
    assert update(scorer, [0], [0]).confusion[0, 0].item() == 40_000_001


def test_miou_agrees_with_scikit_learn_on_real_masks(real_data):
    masks = np.stack([frame.read()[1] for frame in camvid.load(real_data).test[::20]])
    guesses = np.roll(masks, (3, 5), (1, 2)) % 11
    found, labelled = scores(masks, guesses, batch=5, classes=11), masks != 255
    expected = metrics.jaccard_score(masks[labelled], guesses[labelled], average=None)
    assert found.class_iou == pytest.approx(expected)
    assert found.metrics["miou"] == pytest.approx(expected.mean())
    assert found.metrics["accuracy"] == pytest.approx((masks == guesses)[labelled].mean())
