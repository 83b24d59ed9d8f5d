"""Scores a predictor on a test set. Nothing else reads test rows."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import fields, replace
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from datamodules.core.datamodule import Batch
from datamodules.core.descriptions import SEVERITIES, DatasetInfo
from datamodules.core.test_set import TestSet
from datamodules.core.transfer import Download
from study.core import pictures
from study.core.records import Example, Inference, Metrics, Scores
from study.likelihoods.base import Prediction
from study.likelihoods.gaussian import Mixture
from study.metrics import METRICS
from study.metrics.auroc import auroc
from study.metrics.retention import Retention
from study.metrics.rows import RowLog
from study.metrics.scorer import scorer_for

Predict = Callable[[Tensor], Prediction]


class Predicts(Protocol):
    """What an evaluation needs of a predictor."""

    info: DatasetInfo
    has_dropout: bool

    def batches(self, batches: Iterable[Batch]) -> Iterable[Batch]:
        """Return the same examples, in batches of a size that suits the device."""

    def is_uncertain(self, inference: Inference) -> bool:
        """Return whether predictions have an epistemic part under this inference."""

    def predicting(self, inference: Inference) -> AbstractContextManager[Predict]:
        """Return a context that gives a function from a batch of inputs to its prediction."""


def evaluate(
    predictor: Predicts, test_set: TestSet, log: RowLog | None = None
) -> dict[Inference, Scores]:
    """Return the scores with dropout off (`mean`) and with sampled masks (`mc`)."""
    mean = _under("mean", predictor, test_set, log)
    mc = _under("mc", predictor, test_set, log) if predictor.has_dropout else mean
    return {"mc": mc, "mean": mean}


def evaluate_shifted(predictor: Predicts, test_set: TestSet, shift: str) -> list[Metrics]:
    """Return the metrics under this shift of the inputs, for each severity."""
    plain = replace(test_set, outliers=tuple, examples=tuple)  # `tuple()` gives none of either.
    by_severity = []
    for severity in SEVERITIES:
        shifted = replace(plain, batches=partial(test_set.shifted, shift, severity))
        scores = evaluate(predictor, shifted)
        by_severity.append({inference: each.metrics for inference, each in scores.items()})
    return by_severity


def score(
    batches: Iterable[tuple[Prediction, Tensor]],
    info: DatasetInfo,
    scale: float,
    log: Callable[[Prediction, Tensor, Tensor], None] | None = None,
) -> Scores:
    """Compute every metric of the task.

    Args:
        batches: Pairs of a prediction and its targets.
        info: The dataset's description, which names the task and the classes.
        scale: One standardised unit of a regression's target, in the target's own units.
        log: A function that is given each batch's labelled points, their targets, and all targets.
    """
    names = [name for name, metric in METRICS.items() if info.task in metric.tasks]
    scorers = {name: scorer_for(name, len(info.classes), scale) for name in names}
    retention = Retention(len(info.classes), scale)
    for prediction, targets in _mixtures_on_host(batches):
        points = prediction.points(targets)
        retention.update(*points)
        if log:
            log(*points, targets)
        for scorer in scorers.values():
            scorer.update(*points)
    curves = {name: curve for scorer in scorers.values() for name, curve in scorer.curves().items()}
    values = {name: scorer.compute() for name, scorer in scorers.items()}
    metrics = {name: value for name, value in values.items() if value is not None}
    return Scores(metrics=metrics, **curves, **retention.curves())


def _mixtures_on_host(
    batches: Iterable[tuple[Prediction, Tensor]],
) -> Iterator[tuple[Prediction, Tensor]]:
    """Move a regression's batches to the CPU, each while a GPU already predicts the next."""
    underway: deque[tuple[Mixture, Download, Tensor]] = deque()

    def oldest() -> tuple[Prediction, Tensor]:
        mixture, download, targets = underway.popleft()
        return replace(mixture, **download.wait()), targets  # type: ignore[arg-type]

    for prediction, targets in batches:
        if not (isinstance(prediction, Mixture) and prediction.means.is_cuda):
            yield prediction, targets
            continue
        parts = {field.name: getattr(prediction, field.name) for field in fields(prediction)}
        tensors = {name: part for name, part in parts.items() if isinstance(part, Tensor)}
        underway.append((prediction, Download(tensors), targets))
        if len(underway) > 1:
            yield oldest()
    if underway:
        yield oldest()


def _under(
    inference: Inference, predictor: Predicts, test_set: TestSet, log: RowLog | None
) -> Scores:
    """Return the scores under one kind of inference."""
    # One deterministic network has no epistemic uncertainty to rank by or to show.
    uncertain = predictor.is_uncertain(inference)
    familiar: list[Tensor] = []

    def predictions() -> Iterator[tuple[Prediction, Tensor]]:
        for x, y in predictor.batches(test_set.batches()):
            prediction = predict(x)
            if unfamiliar:
                familiar.append(prediction.epistemic)
            yield prediction, y

    with predictor.predicting(inference) as predict:
        unfamiliar = [predict(x).epistemic for x in test_set.outliers()] if uncertain else []
        logging = partial(log.add, inference) if log else None
        scores = score(predictions(), predictor.info, test_set.target_scale, logging)
        scores.examples.extend(_examples(predict, test_set) if uncertain else ())
    if unfamiliar:
        scores.metrics["ood_auroc"] = auroc(torch.cat(familiar), torch.cat(unfamiliar))
    return scores


def _examples(predict: Predict, test_set: TestSet) -> Iterator[Example]:
    """Yield the pictures of a segmentation's example frames."""
    for frame, (x, y) in test_set.examples():
        prediction = predict(x)
        maps = {"aleatoric": prediction.aleatoric, "epistemic": prediction.epistemic}
        peaks = {name: max(values.max().item(), 1e-12) for name, values in maps.items()}
        planes = {name: (255 * maps[name] / peak).round() for name, peak in peaks.items()}
        planes |= {"truth": y, "prediction": prediction.guess}
        images = {name: plane[0].cpu().numpy() for name, plane in planes.items()} | {"frame": frame}
        yield Example(pictures={n: pictures.encode(i) for n, i in images.items()}, peaks=peaks)
