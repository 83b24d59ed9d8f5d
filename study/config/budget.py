"""The rules that turn `auto` into numbers. No value of the data enters, only its size and kind."""

import math

from datamodules.core.descriptions import DatasetInfo
from datamodules.core.user_code import is_pretrained
from study.config.keys import flatten, overridden
from study.config.schema import Settings

_MOST_WAVES = 160  # Or the first layer of a wide table would take nearly all the time.
_KINDS = ("rows", "images", "frames", "text", "tokens")


def with_budget(
    settings: Settings, info: DatasetInfo, model: str = "", may_be_mirrored: bool = True
) -> Settings:
    pretrained = is_pretrained(model)
    rows = settings.train.rows or info.train_rows
    # 100 steps per root of the rows, in five hundreds.
    steps = min(max(500 * round(math.sqrt(rows) / 5), 3_000), 20_000)
    large = rows >= 2_000
    hidden = [64 if large else 48] * 3
    frequencies = min(8 if large else 3, _MOST_WAVES // max(1, info.inputs))
    # One short of a multiple of 20, so that one of their scores is the 95% quantile exactly.
    apart = 20 * min(max(info.validation_rows // 80, 1), 25) - 1
    apart *= 2 * apart <= info.validation_rows
    six_epochs = min(max(50 * round(6 * rows / 32 / 50), 200), 5_000)  # Of 32 texts a step.
    # A few frames' NLL swings by several percent between validations, while the mIoU still rises.
    frames_tolerance = 0.1 if settings.metric == "nll" else 0.0
    # A value for each of the kinds. A frame holds thousands of targets.
    rules: dict[str, tuple[object, ...]] = {
        "likelihood": ("student-t",) * 5,  # The plan looks at a regression's targets too.
        "model.hidden": (hidden,) * 5,
        "model.frequencies": (frequencies, 0, 0, 0, 0),
        "kl.entropy_weight": (1.0, 1.0, 100.0, 1.0, 1.0),  # The paper's factor for CamVid.
        "images.flip": (may_be_mirrored,) * 5,
        "train.steps": (steps, six_epochs if pretrained else 1_000, 2_000, six_epochs, 2_000),
        "train.batch_size": (64 if rows < 4_000 else 128, 32, 4, 32, 32),
        "validation.tolerance": (0.0, 0.0, frames_tolerance, 0.0, 0.0),
        "validation.samples": (8, 4, 4, 4, 4),
        "validation.rows": (1_000, 250, 24, 250, 128),
        "validation.calibration": (apart, apart, 0, apart, 0),
        "test.samples": (100, 20, 10, 20, 20),
        "heldout.rows": (16, 16, 2, 8, 4),
        "heldout.samples": (8, 4, 2, 4, 4),
        "heldout.retrain": (settings.inference == "mean" and info.task != "control",) * 5,
        "convert.where": ("in-place" if pretrained else "all",) * 5,
        "convert.tie": (pretrained or model == "gpt" or [],) * 5,
    }
    flat = flatten(settings)
    layout = "frames" if info.task == "segmentation" else info.layout
    kind = _KINDS.index("rows" if layout == "other" else layout)
    chosen = {key: values[kind] for key, values in rules.items() if flat[key] == "auto"}
    return overridden(settings, chosen)
