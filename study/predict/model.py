"""A kept model, loaded from its folder."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from datamodules.core.errors import InputError
from datamodules.core.scaling import Scaler
from study.core.model_card import CARD, PREPROCESSING, WEIGHTS, ModelCard
from study.likelihoods.base import Prediction
from study.likelihoods.categorical import Probabilities
from study.likelihoods.gaussian import Mixture
from study.predictors.predictor import Predictor, network_spec
from study.store.migrations import upgrade_card
from study.store.reading import read_stored

Columns = dict[str, NDArray[Any]]


class KeptModel(Predictor):
    def __init__(self, folder: Path) -> None:
        try:
            card = read_stored(folder / CARD, ModelCard, upgrade_card)
            weights, self.fitted = load_file(folder / WEIGHTS), load_file(folder / PREPROCESSING)
        except (OSError, SafetensorError) as error:
            raise InputError(f"Cannot read the model in {folder}: {error}.") from None
        if not card:
            raise InputError(f"{folder / CARD} is damaged.")
        super().__init__(network_spec(card), card, weights)
        self.inference = self.spec.settings.inference

    def columns(self, prediction: Prediction) -> Columns:
        """Each row's prediction and uncertainties."""
        parts = {"aleatoric": prediction.aleatoric, "epistemic": prediction.epistemic}
        if isinstance(prediction, Probabilities):
            classes, probabilities = self.card.info.classes, prediction.probabilities.unbind(1)
            named = {f"probability_{c}": p for c, p in zip(classes, probabilities, strict=True)}
            guess = np.array(classes, dtype=object)[_array(prediction.guess)]
            return {"prediction": guess} | {n: _array(v) for n, v in (named | parts).items()}
        assert isinstance(prediction, Mixture)
        scaler = Scaler.of(self.fitted, "target")
        mean, scale = scaler.mean.item(), scaler.scale.item()
        places = {
            "prediction": prediction.guess,
            "lower_95": prediction.quantile(0.025),
            "upper_95": prediction.quantile(0.975),
        }
        return {name: _array(v.double()) * scale + mean for name, v in places.items()} | {
            name: _array(v.double()) * scale**2 for name, v in parts.items()
        }


def _array(values: Tensor) -> NDArray[Any]:
    return values.cpu().numpy()
