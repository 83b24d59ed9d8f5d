"""Expands a study's per-dataset settings and its sweep."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from datamodules.catalog import DATASETS
from datamodules.core.dataset import DatasetInfo, TaskName
from datamodules.core.errors import InputError, unknown
from datamodules.core.limits import check_limit
from datamodules.core.user_code import is_code, short_name
from study.config.keys import SETTING_KEYS, as_typed, flatten, validate
from study.config.schema import Settings, Study
from study.config.user_files import source
from study.methods import METHODS, USER_METHOD, method_for
from study.metrics.registry import METRICS
from study.models import MODELS, USER_MODEL, model_for
from study.store.runs import BASE

_AGENTS = ("none", "fixed", "concrete", "concrete-heldout")


class Variant(NamedTuple):
    """The model and the method are names from the registries, or a user's FILE:NAME."""

    dataset: str
    model: str
    method: str
    condition: str
    settings: Settings
    seeds: list[int]
    kept_seeds: list[int]


def reads(task: TaskName, model: str, method: str, key: str) -> bool:
    """Whether this config key can change this method's result with this model."""
    names = {key, key.partition(".")[0]}
    if "agent" in names:
        return task == "control"
    for chosen, entries in (
        (model_for(model), (*MODELS.values(), USER_MODEL)),
        (method_for(method), (*METHODS.values(), USER_METHOD)),
    ):
        if any(names & set(entry.reads) for entry in entries) and not names & set(chosen.reads):
            return False
    return True


def check(study: Study) -> None:
    """All that can be checked without data, so that these errors come at once."""
    for name, entry in study.data.items():
        source(name, entry)
    for name in (*study.datasets, *study.per_dataset):
        if name not in DATASETS and name not in study.data:
            raise unknown("dataset", name, [*study.data, *DATASETS])
    for dataset in study.datasets:
        own = _for_dataset(study, dataset)
        list(_conditions(own))
        _check_names("model", own.models, MODELS)
        _check_names("method", own.methods, METHODS)
        if "as-is" in own.methods and not _has_own_model(study):
            raise InputError("as-is trains a network of your own. Name one with --model FILE:NAME.")


def variants(study: Study, info: Mapping[str, DatasetInfo]) -> list[Variant]:
    found, trainings = [], 0
    for dataset in study.datasets:
        for variant in _variants(_for_dataset(study, dataset), dataset, info[dataset]):
            settings, keys = variant.settings, method_for(variant.method).reads
            sizes = {"search": settings.search.trials, "ensemble": settings.ensemble.size}
            trainings += len(variant.seeds) * max((sizes.get(key, 1) for key in keys), default=1)
            check_limit("planned trainings", trainings, "The study", "Lower its seeds or trials.")
            found.append(variant)
    return found


def _variants(own: Study, dataset: str, info: DatasetInfo) -> Iterator[Variant]:
    models = [name for name in own.models if model_for(name).suits(info)]
    if not models:
        suitable = [name for name, model in MODELS.items() if model.suits(info)]
        choices = ", ".join(suitable) or "a model of your own"
        raise InputError(f"None of the models suits {dataset}. It takes: {choices}.")
    kept = own.seeds if own.keep_models == "all" else own.seeds[: own.keep_models]
    for model, method, (key, condition, settings) in product(models, own.methods, _conditions(own)):
        _check_task(dataset, info.task, method, settings)
        if (method != "as-is" or is_code(model)) and (
            key is None or reads(info.task, model, method, key)
        ):
            yield Variant(dataset, model, method, condition, settings, own.seeds, kept)


def _check_task(dataset: str, task: TaskName, method: str, settings: Settings) -> None:
    if task not in METRICS[settings.metric].tasks:
        choices = ", ".join(name for name, metric in METRICS.items() if task in metric.tasks)
        raise InputError(
            f"metric={settings.metric} does not apply to {dataset}, a {task} task. It takes "
            f"{choices}; per_dataset.{dataset}.metric sets one for it alone."
        )
    if task == "control" and (method not in _AGENTS or settings.refit or settings.train.rows):
        raise InputError(
            f"{dataset} is a control task. It takes the methods {', '.join(_AGENTS)}, and "
            "neither refit nor train.rows."
        )


def _check_names(kind: str, names: Sequence[str], known: Mapping[str, object]) -> None:
    if strangers := [name for name in names if name not in known and not is_code(name)]:
        raise unknown(kind, strangers[0], known)
    if len(set(map(short_name, names))) < len(names):
        raise InputError(f"Two {kind}s have the same file name and function. Rename one of them.")


def _has_own_model(study: Study) -> bool:
    models = (name for dataset in study.datasets for name in _for_dataset(study, dataset).models)
    return any(map(is_code, models))


def _for_dataset(study: Study, dataset: str) -> Study:
    flat = flatten(study) | study.per_dataset.get(dataset, {})
    return validate(Study, flat, f" (in per_dataset.{dataset})")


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
