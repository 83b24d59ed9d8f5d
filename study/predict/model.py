"""A kept model, loaded from its folder."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file

from datamodules.core.errors import InputError
from datamodules.core.scaling import Scaler
from study.core.model_card import CARD, PREPROCESSING, WEIGHTS, ModelCard
from study.core.rows import Arrays, named_columns
from study.likelihoods.base import Prediction
from study.metrics.rows import described
from study.predictors.predictor import Predictor, network_spec
from study.store.migrations import upgrade_card
from study.store.reading import read_stored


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

    def columns(self, prediction: Prediction) -> Arrays:
        """Each row's prediction and uncertainties."""
        if classes := self.card.info.classes:
            return named_columns(described(prediction), classes)
        scaler = Scaler.of(self.fitted, "target")
        return described(prediction, scaler.mean.item(), scaler.scale.item())
