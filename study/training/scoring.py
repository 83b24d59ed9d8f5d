"""Scores a trained model on the test rows."""

from collections.abc import Sequence

import torch
from torch import Tensor

from datamodules.base import Dataset
from study.config.schema import Settings
from study.dropout.maths import Masks
from study.outcomes import Inference, Scores
from study.recipes import Training
from study.tasks import task_for
from study.tasks.base import Prediction
from study.training.checks import Course
from study.training.fitting import loading_for
from study.training.machine import choose_device
from study.training.networks import build_stack


@torch.no_grad()
def score(
    dataset: Dataset, settings: Settings, training: Training, courses: Sequence[Course]
) -> dict[Inference, Scores]:
    """Test the kept weights of one model's networks, whose predictions are pooled."""
    device = choose_device(settings.train.device)
    task = task_for(dataset.facts)
    members = [course.member for course in courses]
    data = dataset.datamodule(members[:1], loading_for(settings, training.refit_steps is not None))
    stack = build_stack(settings, dataset.facts, members, [c.start_rates for c in courses], device)
    stack.restore([course.state for course in courses])
    stack.to(device).eval()

    def predict(x: Tensor, masks: Masks) -> Prediction:
        x = x.to(device).expand(len(members), *x.shape[1:])
        passes = 1 if masks == "off" else settings.test.samples
        prediction: Prediction = task.combine(
            network for _ in range(passes) for network in stack(x, masks).split(1)
        )
        return prediction

    def scores(masks: Masks) -> Scores:
        scorer = task.scorer(data.target_scale[0])
        with stack.noise_for("test masks"):
            unfamiliar = [predict(x, masks).epistemic for x in data.outlier_inputs()]
            familiar = []
            for x, y in data.test_dataloader():
                prediction = predict(x, masks)
                scorer.update(prediction, y.flatten(1).to(device))
                if unfamiliar:
                    familiar.append(prediction.epistemic)
        result = scorer.compute()
        # One deterministic network has no epistemic uncertainty to rank by.
        if unfamiliar and (masks != "off" or len(members) > 1):
            result.metrics["ood_auroc"] = auroc(torch.cat(familiar, 1), torch.cat(unfamiliar, 1))
        return result

    mean = scores("off")
    return {"mc": mean if training.learning == "off" else scores("bernoulli"), "mean": mean}


def auroc(negatives: Tensor, positives: Tensor) -> float:
    """The chance that a positive scores above a negative. A tie counts half."""
    ordered = negatives.flatten().sort().values
    below, not_above = (torch.searchsorted(ordered, positives, right=r) for r in (False, True))
    return int((below + not_above).sum()) / (2 * negatives.numel() * positives.numel())
