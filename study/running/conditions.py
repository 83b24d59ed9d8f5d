"""Expands a study's per-dataset settings and its sweep. Needs no data, so errors come at once."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from datamodules.base import TaskName
from datamodules.catalog import DATASETS
from datamodules.errors import InputError, unknown
from study.config.keys import SETTING_KEYS, as_typed, flatten, validate
from study.config.schema import Settings, Study
from study.methods import METHODS
from study.models import MODELS
from study.running.records import BASE

_AGENTS = ("none", "fixed", "concrete", "concrete-heldout")


class Variant(NamedTuple):
    dataset: str
    model: str
    method: str
    condition: str
    settings: Settings
    seeds: list[int]


def reads(task: TaskName, model: str, method: str, key: str) -> bool:
    """Whether this config key can change this method's result with this model."""
    names = {key, key.partition(".")[0]}
    if "agent" in names:
        return task == "control"
    for chosen, registry in ((model, MODELS), (method, METHODS)):
        readers = [name for name, entry in registry.items() if names & set(entry.reads)]
        if readers and chosen not in readers:
            return False
    return True


def variants(study: Study) -> Iterator[Variant]:
    for name in (*study.datasets, *study.per_dataset):
        if name not in DATASETS:
            raise unknown("dataset", name, DATASETS)
    for dataset in study.datasets:
        flat = flatten(study) | study.per_dataset.get(dataset, {})
        own = validate(Study, flat, f" (in per_dataset.{dataset})")
        conditions = list(_conditions(own))
        for kind, names, known in (("model", own.models, MODELS), ("method", own.methods, METHODS)):
            if strangers := [name for name in names if name not in known]:
                raise unknown(kind, strangers[0], known)
        task = DATASETS[dataset].task
        suitable = [name for name, model in MODELS.items() if task in model.tasks]
        models = [name for name in own.models if name in suitable]
        if not models:
            raise InputError(
                f"None of the models suits {dataset}. It takes: {', '.join(suitable)}."
            )
        for model, method, (key, condition, settings) in product(models, own.methods, conditions):
            if task == "control" and (
                method not in _AGENTS or settings.refit or settings.train.rows
            ):
                raise InputError(
                    f"{dataset} is a control task. It takes the methods {', '.join(_AGENTS)}, and "
                    "neither refit nor train.rows."
                )
            if key is None or reads(task, model, method, key):
                yield Variant(dataset, model, method, condition, settings, own.seeds)


def _conditions(study: Study) -> Iterator[tuple[str | None, str, Settings]]:
    """The base, then each swept value that differs from it, with the key that was varied."""
    base = {key: value for key, value in flatten(study).items() if key in SETTING_KEYS}
    yield None, BASE, validate(Settings, base)
    for key, values in study.sweep.items():
        seen = [base[key]]
        for value in values:
            settings = validate(Settings, base | {key: value}, " (in the sweep)")
            if (checked := flatten(settings)[key]) not in seen:
                seen.append(checked)
                yield key, f"{key}={as_typed(checked)}", settings
