"""The class weights of a segmentation's loss."""

import math

import pytest
import torch

from study.likelihoods.balance import class_weights, weighted_nll

MASK = torch.tensor([0] * 90 + [1] * 9 + [2] + [255] * 20).view(1, 12, 10)


def test_weights_fall_with_the_logarithm_of_a_class_share_and_average_one():
    weights = class_weights([MASK[:, :5], MASK[:, 5:]], 3, 1.1)
    assert weights[2] / weights[0] == pytest.approx(math.log(2.0) / math.log(1.11))
    assert weights[MASK[MASK < 255]].mean() == pytest.approx(1)


def test_the_best_logits_under_the_weights_are_still_the_true_frequencies():
    logits = torch.tensor([0.9, 0.09, 0.01]).log().requires_grad_()
    everywhere = logits[None, :, None, None].expand(1, 3, 12, 10)
    weighted_nll(everywhere, MASK, class_weights([MASK], 3, 1.1)).backward()
    assert logits.grad.abs().max() < 1e-6
