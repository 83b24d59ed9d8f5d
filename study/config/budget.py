"""The rules that turn `auto` into numbers. Only a dataset's size and task enter them."""

import math

from datamodules.base import Facts
from study.config.keys import SETTING_KEYS, flatten, validate
from study.config.schema import Settings


def with_budget(settings: Settings, facts: Facts) -> Settings:
    rows = settings.train.rows or facts.train_rows
    # 100 steps per root of the rows, in five hundreds.
    steps = min(max(500 * round(math.sqrt(rows) / 5), 3_000), 20_000)
    rules = {  # For rows, and for frames, each of which holds thousands of targets.
        "train.steps": (steps, 2_000),
        "train.batch_size": (64 if rows < 4_000 else 128, 4),
        "validation.samples": (8, 4),
        "validation.rows": (1_000, 24),
        "test.samples": (100, 10),
        "heldout.rows": (32, 2),
        "heldout.samples": (8, 2),
    }
    flat = {key: value for key, value in flatten(settings).items() if key in SETTING_KEYS}
    frames = facts.task == "segmentation"
    chosen = {key: values[frames] for key, values in rules.items() if flat[key] == "auto"}
    return validate(Settings, flat | chosen)
