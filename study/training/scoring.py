"""Scores a trained model on the test rows."""

from collections.abc import Iterator, Sequence

import torch

from study.core import pictures
from study.core.records import Example, Inference, Scores
from study.core.specs import Setup, Training
from study.dropout.maths import Masks
from study.tasks.classification import auroc
from study.training.checks import History
from study.training.predictor import Predictor


class Tester(Predictor):
    """A model with its data. Its networks share a seed, and so a split and a scaler."""

    def __init__(self, setup: Setup, refit: bool, courses: Sequence[History]) -> None:
        self.data = setup.dataset.datamodule([courses[0].member], setup.loading(refit))
        super().__init__(setup.spec, self.data.input, [course.network for course in courses])

    def score(self, training: Training) -> dict[Inference, Scores]:
        mean = self._scores("off")
        return {
            "mc": mean if training.learning == "off" else self._scores("bernoulli"),
            "mean": mean,
        }

    def _scores(self, masks: Masks) -> Scores:
        scorer = self.task.scorer(self.data.target_scale[0])
        # One deterministic network has no epistemic uncertainty to rank by.
        uncertain = masks != "off" or len(self.stacks) > 1
        with self.test_masks():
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
