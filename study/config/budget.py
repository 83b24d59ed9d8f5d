"""The rule that turns `auto` into a step count and a batch size."""

import math

from study.config.schema import Settings


def with_budget(settings: Settings, train_rows: int) -> Settings:
    """The settings with numbers in place of `auto`. Only the dataset's size enters the rule."""
    # 100 steps per root of the rows, in five hundreds.
    steps = min(max(500 * round(math.sqrt(train_rows) / 5), 3_000), 20_000)
    rule = {"steps": steps, "batch_size": 64 if train_rows < 4_000 else 128}
    chosen = {key: value for key, value in rule.items() if getattr(settings.train, key) == "auto"}
    return settings.model_copy(update={"train": settings.train.model_copy(update=chosen)})
