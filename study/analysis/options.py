"""The `KEY=VALUE` settings of the command `report`."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from datamodules.core.errors import unknown
from datamodules.core.sources import Section
from study.config.keys import fields, validate
from study.config.parsing import parse_override
from study.config.schema import Names, NonNegative


class Rope(Section):
    nll: NonNegative = 0.05
    """The region of equivalence for NLL, in nats."""
    rmse: NonNegative = 0.02
    """For RMSE, as a share of the baseline's mean, since its units are the target's."""
    accuracy: NonNegative = 0.01
    """For accuracy, from 0 to 1."""
    miou: NonNegative = 0.01
    """For mIoU, from 0 to 1."""
    crps: NonNegative = 0.02
    """For CRPS, as for RMSE."""
    auroc: NonNegative = 0.01
    """For AUROC."""
    brier: NonNegative = 0.01
    """For the Brier score."""
    ece: NonNegative = 0.01
    """For ECE."""
    calibration_rmse: NonNegative = 0.01
    """For calibration RMSE."""


def is_relative(metric: str) -> bool:
    """Whether its region of equivalence is a share, since its units are the target's."""
    return metric in ("rmse", "crps")


class Options(Section):
    datasets: Names | None = None
    """Show only these datasets, in this order."""
    methods: Names | None = None
    """Show only these methods, in this order."""
    labels: dict[str, str] = Field(default_factory=dict)
    """`labels.NAME=TEXT` shows a dataset, model or method under another name."""
    width: Annotated[float, Field(ge=2.5, le=12)] = 3.4
    """The width of a figure in inches: one column. The panel of frames is twice as wide."""
    rope: Rope = Rope()


def parse_options(settings: Sequence[str]) -> Options:
    keys = [key for key, _ in fields(Options) if key != "labels"]
    flat: dict[str, Any] = {"labels": {}}
    for setting in settings:
        key, _, text = setting.partition("=")
        if key.startswith("labels.") and text.strip():
            flat["labels"][key.removeprefix("labels.")] = " ".join(text.split())
            continue
        key, value = parse_override(setting)
        flat[key] = value
        if key not in keys:
            raise unknown("report key", key, [*keys, "labels.NAME"])
    return validate(Options, flat)
