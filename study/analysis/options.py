"""The `KEY=VALUE` settings of the command `report`."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field, create_model

from datamodules.core.errors import unknown
from datamodules.core.sources import Section
from study.config.keys import fields, validate
from study.config.parsing import parse_override
from study.config.values import Names, NonNegative
from study.metrics import METRICS

_ROPES: dict[str, Any] = {
    name: (NonNegative, metric.rope) for name, metric in METRICS.items() if metric.rope is not None
}
Rope = create_model("Rope", __base__=Section, **_ROPES)
CLASS_NLL_SHARE = 0.05
"""The largest default region of equivalence for classes, as a share of the baseline's NLL."""
AGENT_ROPE = 0.05
"""The region of equivalence of an agent's return, as a share of a random policy's."""


class Options(Section):
    """The choices of what a report shows, and of which differences it treats as a tie."""

    datasets: Names | None = None
    """Show only these datasets, in this order."""
    methods: Names | None = None
    """Show only these methods, in this order."""
    labels: dict[str, str] = Field(default_factory=dict)
    """`labels.NAME=TEXT` shows a dataset, model or method under another name."""
    width: Annotated[float, Field(ge=2.5, le=12)] = 3.4
    """The width of a figure in inches: one column. The panel of frames is twice as wide."""
    rope: Rope = Rope()  # type: ignore[valid-type]
    """The region of equivalence of each metric that has one."""


def parse_options(settings: Sequence[str]) -> Options:
    """Return the options that these `KEY=VALUE` arguments set."""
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
