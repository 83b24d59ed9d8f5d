"""The rules that turn `auto` into numbers, from the data's size and kind but never its values."""

import math

from datamodules.core.descriptions import DatasetInfo
from datamodules.core.user_code import is_pretrained
from study.config.keys import flatten, overridden
from study.config.schema import Settings

_MOST_FREQUENCIES = 160  # In all, or a wide table's first layer would take nearly all the time.
_BY_KIND: dict[str, dict[str, object]] = {
    "validation.samples": {"rows": 8, "images": 4, "frames": 4, "text": 4, "tokens": 4},
    "validation.rows": {"rows": 1_000, "images": 250, "frames": 24, "text": 250, "tokens": 128},
    "test.samples": {"rows": 100, "images": 20, "frames": 10, "text": 20, "tokens": 20},
    "heldout.rows": {"rows": 16, "images": 16, "frames": 2, "text": 8, "tokens": 4},
    "heldout.samples": {"rows": 8, "images": 4, "frames": 2, "text": 4, "tokens": 4},
}
"""Values that depend only on the kind of example. A frame to segment holds thousands of targets."""


def with_budget(
    settings: Settings, info: DatasetInfo, model: str = "", may_be_mirrored: bool = True
) -> Settings:
    """Return the settings with each `auto` replaced, but for `train.lr` and `train.device`.

    Args:
        settings: The study's settings for this dataset.
        info: The dataset's size and kind.
        model: The model's name. Pretrained models and `gpt` have values of their own.
        may_be_mirrored: Whether a mirrored image keeps its label.
    """
    kind = _kind_of(info)
    pretrained = is_pretrained(model)
    rows = settings.train.rows or info.train_rows
    is_large = rows >= 2_000
    frequencies = min(8 if is_large else 3, _MOST_FREQUENCIES // max(1, info.inputs))
    values = {
        **{key: by_kind[kind] for key, by_kind in _BY_KIND.items()},
        "likelihood": "student-t",  # The plan looks at a regression's targets too.
        "model.hidden": [64 if is_large else 48] * 3,
        "model.frequencies": frequencies if kind == "rows" else 0,
        "kl.entropy_weight": 100.0 if kind == "frames" else 1.0,  # The paper's factor for CamVid.
        "images.flip": may_be_mirrored,
        "train.steps": _steps(kind, rows, pretrained),
        "train.batch_size": _batch_size(kind, rows),
        # A few frames' NLL swings by several percent between validations, as the mIoU still rises.
        "validation.tolerance": 0.1 if kind == "frames" and settings.metric == "nll" else 0.0,
        "validation.calibration": _calibration_rows(kind, info.validation_rows),
        "heldout.retrain": settings.inference == "mean" and info.task != "control",
        "convert.where": "in-place" if pretrained else "all",
        "convert.tie": True if pretrained or model == "gpt" else [],
    }
    flat = flatten(settings)
    chosen = {key: value for key, value in values.items() if flat[key] == "auto"}
    return overridden(settings, chosen)


def _kind_of(info: DatasetInfo) -> str:
    if info.task == "segmentation":
        return "frames"
    return "rows" if info.layout == "other" else info.layout


def _steps(kind: str, rows: int, pretrained: bool) -> int:
    if kind == "rows":  # 100 times the square root of the rows, to the nearest 500.
        return min(max(500 * round(math.sqrt(rows) / 5), 3_000), 20_000)
    if kind == "text" or (kind == "images" and pretrained):  # Six epochs, at 32 rows a step.
        return min(max(50 * round(6 * rows / 32 / 50), 200), 5_000)
    return 1_000 if kind == "images" else 2_000


def _batch_size(kind: str, rows: int) -> int:
    if kind == "rows":
        return 64 if rows < 4_000 else 128
    return 4 if kind == "frames" else 32


def _calibration_rows(kind: str, validation_rows: int) -> int:
    """Return about a quarter of the validation rows, or 0 where that cannot be spared."""
    # One short of a multiple of 20, so that one of their scores is the 95% quantile exactly.
    count = 20 * min(max(validation_rows // 80, 1), 25) - 1
    if kind in ("frames", "tokens") or 2 * count > validation_rows:
        return 0
    return count
