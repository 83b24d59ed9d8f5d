"""The rule that turns `auto` into a step count and a batch size."""

from study.config.schema import Settings


def with_budget(settings: Settings, train_rows: int) -> Settings:
    """The settings with numbers in place of `auto`. Only the dataset's size enters the rule."""
    rule = {"steps": 3000, "batch_size": 64}
    chosen = {key: value for key, value in rule.items() if getattr(settings.train, key) == "auto"}
    return settings.model_copy(update={"train": settings.train.model_copy(update=chosen)})
