"""Reads a saved model's card, of any release, in the present format. No model is rewritten."""

from functools import partial
from pathlib import Path
from typing import Any

from study.config.file_names import MANIFEST
from study.core.model_card import CARD, ModelCard
from study.core.records import FORMAT
from study.store.configs import upgrade_config, without_removed_keys
from study.store.folder import StudyFolder
from study.store.reading import read_stored

Json = dict[str, Any]

_OUTLIER_REACH = 4  # Format 2 read a value as missing at this many ranges beyond the others.


def read_card(folder: Path) -> ModelCard | None:
    """Return the card of the model in this folder, or None if it is damaged."""
    card = read_stored(folder / CARD, ModelCard, partial(_upgrade, folder=folder))
    if card is None:
        return None
    # A release may add config keys without a new format, so every card's settings are converted.
    return card.model_copy(update={"settings": upgrade_config(card.settings)})


def _upgrade(old: Json, folder: Path) -> Json:
    card = _from_format_1(old) if old["format"] == 1 else old
    for network in card["networks"]:
        network["settings"] = without_removed_keys(network["settings"])
    for column in card["columns"]:
        if column.pop("strays", False) and column["span"]:
            low, high = column["span"]
            margin = _OUTLIER_REACH * (high - low)
            column |= {"valid_range": (low - margin, high + margin), "log_unit": 0.0}
    if pretrained := card["code"].get("pretrained"):
        pretrained |= {"processor": None, "pooling": "mean"}  # It did so for images too.
    if card["model"] == "pretrained-head" and not card.get("estimator"):
        # Every backbone got ImageNet's normalisation, which is the default.
        source = card["settings"]["backbone.source"]
        card["code"]["backbone"] = {"source": source, "weights": _backbone_digest(folder.resolve())}
    return card | {"format": FORMAT}


def _from_format_1(old: Json) -> Json:
    networks = [
        {"replica": replica, "rule": old["learning"], "settings": {}}
        for replica in range(len(old["start_rates"]))
    ]
    return old | {"code": old["own"], "info": old["facts"], "networks": networks, "by_row": False}


def _backbone_digest(folder: Path) -> str | None:
    """Return the digest of a model's backbone from the study folder around it, if there is one.

    An earlier release's card does not hold that digest.
    """
    study = folder.parent.parent
    if not (study / MANIFEST).is_file():
        return None
    for run in StudyFolder(study).finished_runs():
        if run.model == folder and (digest := run.arm.settings.get("backbone.digest")):
            return str(digest).partition("/")[0]
    return None
