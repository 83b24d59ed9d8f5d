"""Scores a trained model on the test rows."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor

from study import pictures
from study.dropout.maths import Masks
from study.models.stack import Stack
from study.outcomes import Example, Inference, Scores
from study.recipes import Setup, Training
from study.tasks import task_for
from study.tasks.base import Prediction
from study.training.checks import Course
from study.training.machine import choose_device
from study.training.networks import build_stack


class Tester:
    """The kept weights of one model's networks, whose predictions are pooled."""

    def __init__(self, setup: Setup, refit: bool, courses: Sequence[Course]) -> None:
        self.device = choose_device(setup.settings.train.device)
        self.samples = int(setup.settings.test.samples)
        self.task = task_for(setup.dataset.facts)
        self.stacks: list[Stack] = []
        for course in courses:  # They share a seed, and so a split and a scaler.
            self.data = setup.dataset.datamodule([course.member], setup.loading(refit))
            stack = build_stack(setup, self.data, [course.start_rates])
            stack.restore([course.state])
            self.stacks.append(stack.to(self.device).eval())

    @torch.no_grad()
    def predict(self, x: Tensor, masks: Masks) -> Prediction:
        x, passes = x.to(self.device), range(1 if masks == "off" else self.samples)
        prediction: Prediction = self.task.combine(s(x, masks) for _ in passes for s in self.stacks)
        return prediction

    def scores(self, masks: Masks) -> Scores:
        scorer = self.task.scorer(self.data.target_scale[0])
        # One deterministic network has no epistemic uncertainty to rank by.
        uncertain = masks != "off" or len(self.stacks) > 1
        with ExitStack() as streams:
            for stack in self.stacks:
                streams.enter_context(stack.noise_for("test masks"))
            outliers = self.data.outlier_inputs() if uncertain else ()
            unfamiliar, familiar = [self.predict(x, masks).epistemic for x in outliers], []
            for x, y in self.data.test_dataloader():
                prediction = self.predict(x, masks)
                scorer.update(prediction, y.flatten(1).to(self.device))
                if unfamiliar:
                    familiar.append(prediction.epistemic)
            scores = scorer.compute()
            scores.examples.extend(self._examples(masks) if uncertain else ())
        if unfamiliar:
            scores.metrics["ood_auroc"] = auroc(torch.cat(familiar, 1), torch.cat(unfamiliar, 1))
        return scores

    def _examples(self, masks: Masks) -> Iterator[Example]:
        for frame, (x, y) in self.data.examples():
            prediction, truth = self.predict(x, masks), y[0, 0]
            maps = {"aleatoric": prediction.aleatoric, "epistemic": prediction.epistemic}
            peaks = {name: max(values.max().item(), 1e-12) for name, values in maps.items()}
            planes = {name: (255 * maps[name] / peak).round() for name, peak in peaks.items()}
            planes |= {"truth": truth, "prediction": prediction.guess}
            images = {name: plane.view_as(truth).cpu().numpy() for name, plane in planes.items()}
            images["frame"] = frame
            yield Example(pictures={n: pictures.encode(i) for n, i in images.items()}, peaks=peaks)


def score(setup: Setup, training: Training, courses: Sequence[Course]) -> dict[Inference, Scores]:
    tester = Tester(setup, training.refit_steps is not None, courses)
    mean = tester.scores("off")
    return {"mc": mean if training.learning == "off" else tester.scores("bernoulli"), "mean": mean}


def auroc(negatives: Tensor, positives: Tensor) -> float:
    """The chance that a positive scores above a negative. A tie counts half."""
    ordered = negatives.flatten().sort().values
    below, not_above = (torch.searchsorted(ordered, positives, right=r) for r in (False, True))
    return int((below + not_above).sum()) / (2 * negatives.numel() * positives.numel())
