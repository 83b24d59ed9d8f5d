"""What the command `list` prints: all that a study can be made of."""

from collections.abc import Mapping
from pathlib import Path

from datamodules.catalog import DATASETS
from study.analysis.labels import method_label
from study.config.loading import shipped_studies
from study.console.output import say
from study.methods import METHODS
from study.methods.baselines import USER_METHOD
from study.models import MODELS, PRETRAINED_MODEL, USER_MODEL
from study.posthoc import STEPS

_USERS_OWN = ""
"""The name beside the line about a user's own code, which has no fixed name."""


def show_choices() -> None:
    """Print the shipped studies, datasets, models, methods and post-hoc steps."""
    studies = {name: _opening_comment(path) for name, path in shipped_studies().items()}
    datasets = {name: f"{entry.task}, {entry.summary}" for name, entry in DATASETS.items()}
    models = MODELS | {"hf:NAME": PRETRAINED_MODEL, _USERS_OWN: USER_MODEL}
    methods = {name: f"{method_label(name):<26} {each.summary}" for name, each in METHODS.items()}

    _show_section("Studies", studies)
    _show_section("Datasets", datasets)
    _show_section("Models", {name: model.summary for name, model in models.items()})
    _show_section("Methods", methods | {_USERS_OWN: USER_METHOD.summary})
    _show_section("Post-hoc steps", {f"METHOD+{name}": s.summary for name, s in STEPS.items()})


def _opening_comment(study_file: Path) -> str:
    first_line = study_file.read_text(encoding="utf-8").partition("\n")[0]
    return first_line.removeprefix("# ")


def _show_section(title: str, summaries: Mapping[str, str]) -> None:
    say(title, bold=True)
    for name, summary in summaries.items():
        say(summary, first=f"  {name:<18} ")
    say()
