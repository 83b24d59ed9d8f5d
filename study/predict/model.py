"""A kept model, loaded from its folder."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from datamodules.tables.encoding import Scaler
from study.config.loading import load_study
from study.core.specs import NetworkSpec
from study.dropout.maths import Masks
from study.store.model_card import PREPROCESSING, WEIGHTS, ModelCard
from study.tasks.classification import Categorical
from study.tasks.regression import Mixture
from study.training.predictor import Predictor

Columns = dict[str, NDArray[Any]]


class KeptModel(Predictor):
    def __init__(self, folder: Path) -> None:
        self.card = card = ModelCard.read(folder)
        try:
            weights, self.fitted = load_file(folder / WEIGHTS), load_file(folder / PREPROCESSING)
        except (OSError, SafetensorError) as error:
            raise InputError(f"Cannot read the model in {folder}: {error}.") from None
        # Over the defaults, which supply the keys of later releases.
        settings = load_study(card.settings, ["train.device=auto"])
        self.spec = NetworkSpec(card.info, card.model, settings, card.own)
        sampling = card.learning != "off" and settings.inference == "mc"
        self.masks: Masks = "bernoulli" if sampling else "off"
        networks = [
            (Member(card.seed, replica), rates, _without(f"{replica}/", weights))
            for replica, rates in enumerate(card.start_rates)
        ]
        super().__init__(self.spec, card.input, networks)

    def columns(self, x: Tensor) -> Columns:
        """For inputs (rows, ...), each row's prediction and uncertainties."""
        prediction = self.predict(x[None], self.masks)
        parts = {"aleatoric": prediction.aleatoric, "epistemic": prediction.epistemic}
        if isinstance(prediction, Categorical):
            classes, probabilities = self.card.info.classes, prediction.probabilities.unbind(1)
            named = {f"probability_{c}": own for c, own in zip(classes, probabilities, strict=True)}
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
        return {name: _array(own.double()) * scale + mean for name, own in places.items()} | {
            name: _array(own.double()) * scale**2 for name, own in parts.items()
        }


def _array(values: Tensor) -> NDArray[Any]:
    return values[0].cpu().numpy()


def _without(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): own for key, own in tensors.items() if key.startswith(prefix)}
