"""What a predictor said about each test row. An image's pixels are averaged, and so are tokens."""

import json
import math

import numpy as np
import torch
from safetensors.numpy import save
from torch import Tensor

from datamodules.core.test_set import TestSet
from study.core.records import Inference
from study.core.rows import Arrays
from study.likelihoods.base import Prediction
from study.likelihoods.categorical import Probabilities
from study.likelihoods.gaussian import Mixture

_MOST_CLASSES = 100  # With more, the probabilities of all rows would outweigh the study.


def described(prediction: Probabilities) -> Arrays:
    """Return each row's likeliest class, its probabilities and its uncertainties."""
    columns = _columns(prediction, centre=0.0, scale=1.0)
    return {name: values.cpu().numpy() for name, values in columns.items()}


def _columns(prediction: Prediction, centre: float, scale: float) -> dict[str, Tensor]:
    if isinstance(prediction, Probabilities):
        columns = {"prediction": prediction.guess, "probabilities": prediction.probabilities}
        if prediction.bound is not None:
            columns["set_95"] = prediction.members
        spreads = prediction.aleatoric, prediction.epistemic
    else:
        assert isinstance(prediction, Mixture)
        places = zip(
            ("prediction", "lower_95", "upper_95"),
            (prediction.guess, *prediction.interval),
            strict=True,
        )
        columns = {name: values.double() * scale + centre for name, values in places}
        spreads = prediction.aleatoric.double() * scale**2, prediction.epistemic.double() * scale**2
    columns |= zip(("aleatoric", "epistemic"), spreads, strict=True)
    return columns


class RowLog:
    """A log of each test row's prediction, for the file that the study folder stores.

    The batches stay on their device until the end, so that none waits for a GPU.
    """

    def __init__(self, test_set: TestSet, void: int | None = None) -> None:
        self.test_set, self.void = test_set, void
        self._batches: dict[Inference, list[dict[str, Tensor]]] = {}

    def add(self, inference: Inference, points: Prediction, truth: Tensor, targets: Tensor) -> None:
        """Add one batch.

        Args:
            inference: The kind of inference that predicted it.
            points: The prediction for its labelled points.
            truth: The targets of those points, (points,).
            targets: All of the batch's targets, (rows, ...).
        """
        centre, scale = self.test_set.target_centre, self.test_set.target_scale
        nll = points.nll(truth) + math.log(scale)
        if targets.ndim == 1:
            arrays = {"target": truth, **_columns(points, centre, scale), "nll": nll}
            if isinstance(points, Probabilities) and points.probabilities.shape[1] > _MOST_CLASSES:
                arrays = {name: values for name, values in arrays.items() if values.ndim == 1}
        else:
            labelled = torch.ones_like(targets) if self.void is None else targets != self.void
            counts = labelled.flatten(1).sum(1).tolist()
            pixels = {"accuracy": points.guess == truth, "nll": nll}
            pixels |= {"aleatoric": points.aleatoric, "epistemic": points.epistemic}
            arrays = {
                name: torch.stack([image.mean() for image in values.double().split(counts)])
                for name, values in pixels.items()
            }
        self._batches.setdefault(inference, []).append(arrays)

    def file(self) -> bytes:
        """Return a safetensors file of arrays `INFERENCE/COLUMN`; without dropout, only `mean`."""
        test_set, tensors = self.test_set, {"row": np.ascontiguousarray(self.test_set.rows)}
        for inference, batches in self._batches.items():
            arrays = {
                name: torch.cat([b[name] for b in batches]).cpu().numpy() for name in batches[0]
            }
            if test_set.targets is not None:  # Exactly, and not as float32 has rounded them.
                arrays["target"] = test_set.targets
            tensors |= {f"{inference}/{n}": np.ascontiguousarray(v) for n, v in arrays.items()}
        return save(tensors, {"files": json.dumps(test_set.files)})
