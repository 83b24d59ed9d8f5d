"""Refuses combinations of settings, data and network that cannot be trained or compared fairly."""

from datamodules.core.errors import InputError
from study.core.specs import NetworkSpec
from study.models import model_for
from study.planning.conditions import Variant

MIN_CALIBRATION_ROWS = 19
"""With fewer rows to calibrate on, a 95% conformal set would have to hold everything."""


def check_network(variant: Variant, network: NetworkSpec) -> None:
    """Raise an InputError if the variant's settings do not suit its network or its data."""
    settings, info, pretrained = network.settings, network.info, network.code.pretrained
    if (settings.train.rows or 0) > info.train_rows:
        raise InputError(
            f"train.rows={settings.train.rows} is more than the {info.train_rows} training rows "
            f"of {variant.dataset}."
        )
    if network.model == "gpt" and settings.model.width % settings.model.heads:
        raise InputError(f"model.heads={settings.model.heads} must divide model.width.")
    if network.code.method and (obstacle := _obstacle_to_own_method(network)):
        raise InputError(f"A method of your own wraps layers, but {network.model} {obstacle}.")
    has_channel_masks = info.layout == "images" and settings.model.masks == "channel"
    if (
        settings.kl.count == "elements"
        and has_channel_masks
        and settings.convert.where != "in-place"
    ):
        raise InputError("kl.count=elements counts a mask's elements. Add model.masks=element.")
    reads = "text" if pretrained and pretrained.tokenizer else "images"
    if pretrained and reads != info.layout:
        raise InputError(f"{pretrained} reads {reads}, but {variant.dataset} holds {info.layout}.")
    longest = pretrained.tokenizer.longest if pretrained and pretrained.tokenizer else None
    if longest and (settings.pretrained.tokens or 0) > longest:
        raise InputError(f"pretrained.tokens is more than the {longest} that {pretrained} reads.")


def _obstacle_to_own_method(network: NetworkSpec) -> str | None:
    """Return why a user's method cannot be compared fairly on this model, or None.

    The other methods must drop the inputs of the same layers as it does.
    """
    model, options = model_for(network.model), network.settings.model
    if "model.dropped" in model.options and options.dropped == "outputs":
        return "drops their outputs. Add model.dropped=inputs"
    if "model.detail" in model.options and options.detail:
        return "drops the outputs of some. Add model.detail=0"
    return None if model.wraps else "has its dropout in place"


def check_calibration(variant: Variant, rows: int) -> None:
    """Raise an InputError if `rows`, the validation rows set aside to calibrate on, are too few."""
    if rows < MIN_CALIBRATION_ROWS:
        raise InputError(
            f"{variant.method} needs {MIN_CALIBRATION_ROWS} validation rows that serve only to "
            f"calibrate, but {variant.dataset} holds {rows} apart for that. Raise "
            "validation.calibration, which can take up to half of the validation rows. All methods "
            "then train again."
        )
