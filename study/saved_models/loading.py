"""Loads a saved model from its folder."""

from hashlib import sha256
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load

from datamodules.core.errors import InputError
from study.core.model_card import CARD, PREPROCESSING, WEIGHTS
from study.saved_models.predictor import Predictor, network_spec
from study.store.cards import read_card
from study.store.flat_weights import upgrade_model_weights


class SavedModel(Predictor):
    """A model that a study has saved, verified by its checksums and ready to predict.

    Args:
        folder: The folder with the model's card, its weights and its fitted preprocessing. What an
            earlier release wrote there is converted as it is read.

    Attributes:
        fitted: The tensors of the preprocessing, such as the scalers' means.
        inference: How it predicts: `mc` by sampling dropout masks, or `mean` with dropout off.

    Raises:
        InputError: If a file is missing or damaged.
    """

    def __init__(self, folder: Path) -> None:
        try:
            card = read_card(folder)
            files = {name: (folder / name).read_bytes() for name in (WEIGHTS, PREPROCESSING)}
            weights, self.fitted = map(load, files.values())
        except (OSError, SafetensorError) as error:
            raise InputError(f"Cannot read the model in {folder}: {error}.") from None
        if not card:
            raise InputError(f"{folder / CARD} is damaged.")
        for name, checksum in card.checksums.items():
            if sha256(files[name]).hexdigest() != checksum:
                raise InputError(
                    f"{folder / name} is damaged: it has changed since it was written. Restore "
                    "it from a copy, or train it again with --redo."
                )
        if card.code.backbone:
            card.code.backbone.folder()  # It refuses a backbone that has changed since training.
        spec = network_spec(card)
        # It is not batched, so that its predictions do not depend on the machine's memory.
        super().__init__(spec, card, upgrade_model_weights(weights, spec, card), batched=False)
        self.inference = self.spec.settings.inference
