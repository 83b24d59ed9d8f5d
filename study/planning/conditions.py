"""Expands a study's config into variants: each dataset, model, method and swept value."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from datamodules.catalog import DATASETS
from datamodules.core.dataset import Dataset
from datamodules.core.descriptions import DatasetInfo, TaskName
from datamodules.core.errors import InputError, unknown
from datamodules.core.limits import check_limit
from datamodules.core.user_code import is_code, is_pretrained, short_name
from study.config.keys import SETTING_KEYS, as_typed, flatten, overridden, validate
from study.config.schema import Settings, Study
from study.config.tuning import checked_tune
from study.config.user_files import source
from study.identity import keys_of_run
from study.methods import METHODS, OWN_SEARCHES, method_for, split_name, split_search
from study.metrics import METRICS
from study.models import MODELS, model_for
from study.posthoc import STEPS
from study.store.runs import BASE

_TEXT_MODEL = "a pretrained one, such as --model hf:sentence-transformers/all-MiniLM-L6-v2"


class Variant(NamedTuple):
    """One dataset, model, method and condition, with their settings and seeds.

    The model and the method are names from the registries, or a user's FILE:NAME.
    """

    dataset: str
    model: str
    method: str
    condition: str
    settings: Settings
    seeds: list[int]
    kept_seeds: list[int]
    """The seeds whose models are saved."""
    gap: bool = False
    """Whether it trains and tests on the dataset's gap splits."""
    auto_seeds: bool = False
    """Whether it gets only as many of its seeds as the answers need."""


def check(study: Study) -> None:
    """Raise an InputError for any fault that can be found before the data is loaded."""
    for name, entry in study.data.items():
        source(name, entry)
    for name in (*study.datasets, *study.per_dataset):
        if name not in DATASETS and name not in study.data:
            raise unknown("dataset", name, [*study.data, *DATASETS])
    for dataset in study.datasets:
        config = _for_dataset(study, dataset)
        for _, _, settings in _conditions(config):
            if settings.metric not in _deciding_metrics():
                raise unknown("metric", settings.metric, _deciding_metrics())
        for key in config.sweep.keys() & config.tune.keys():
            raise InputError(f"{key} is both swept and tuned. Choose one of the two.")
        _check_names("model", config.models, MODELS)
        _check_names("method", config.methods, METHODS)
        if any(method_for(name).as_is for name in config.methods) and not _has_user_model(study):
            raise InputError("as-is trains a network of your own. Name one with --model FILE:NAME.")


def variants(
    study: Study, datasets: Mapping[str, Dataset], auto_seeds: Sequence[int] = ()
) -> list[Variant]:
    """Return all of a study's variants. A method or a shift goes only to the datasets it suits.

    Args:
        auto_seeds: All the seeds that `seeds=auto` may use.
    """
    found, trainings = [], 0
    for name in study.datasets:
        for variant in _variants(_for_dataset(study, name), name, datasets[name], auto_seeds):
            trainings += len(variant.seeds) * _trainings_per_seed(variant)
            check_limit("planned trainings", trainings, "The study", "Lower its seeds or trials.")
            found.append(variant)
    return found


def unsuited(study: Study, datasets: Mapping[str, Dataset]) -> dict[str, str]:
    """Return, by config key, why one of the study's methods or shifts suits no dataset."""
    configs = [_for_dataset(study, name) for name in study.datasets]
    possible = {shift for dataset in datasets.values() for shift in dataset.shifts}
    found = {}
    for shift in (shift for config in configs for shift in config.shift if shift not in possible):
        found["shift"] = (
            f"shift={shift} suits none of the datasets. gap needs a table with numbers that is "
            "not split by time or by a split_column; noise, blur and contrast need images, other "
            "than those of a datamodule."
        )
    for method in (method for config in configs for method in config.methods):
        reasons = [_why_unsuited(method, dataset.info) for dataset in datasets.values()]
        if all(reasons):
            found["methods"] = f"{method} suits none of the datasets: it {reasons[0]}."
    return found


def _trainings_per_seed(variant: Variant) -> int:
    """Return the size of the variant's search or ensemble, or 1 if it has neither."""
    settings, options = variant.settings, method_for(variant.method).options
    trials = settings.search.trials if "search" in options or settings.tune else 1
    members = settings.ensemble.size if "ensemble" in options else 1
    return max(trials, members)


def _why_unsuited(method: str, info: DatasetInfo) -> str | None:
    """Return why the method cannot run on this dataset, or None if it can."""
    if method_for(method).tables_only and info.layout != "rows":
        return "is for tables"
    if (step := split_name(method)[1]) and STEPS[step].calibrates and info.void:
        return "needs exchangeable rows, and so takes no segmentation and no language"
    return None


def _variants(
    config: Study, dataset: str, data: Dataset, auto_seeds: Sequence[int]
) -> Iterator[Variant]:
    info, shifts = data.info, [shift for shift in config.shift if shift in data.shifts]
    models = [name for name in config.models if model_for(name).suits(info)]
    if not models:
        suitable = [name for name, model in MODELS.items() if model.suits(info)]
        other = _TEXT_MODEL if info.layout == "text" else "a model of your own"
        choices = ", ".join(suitable) or other
        raise InputError(f"None of the models suits {dataset}. It takes: {choices}.")
    seeds = list(auto_seeds if config.seeds == "auto" else config.seeds)
    kept_seeds = seeds if config.keep_models == "all" else seeds[: config.keep_models]
    conditions = _conditions(config)
    for model, method, (key, condition, settings) in product(models, config.methods, conditions):
        _check_task(dataset, info.task, method, settings)
        if key and key not in keys_of_run(info.task, model, method, settings):
            continue
        if _why_unsuited(method, info) or (method_for(method).as_is and model in MODELS):
            continue
        own_shifts = [] if key else shifts  # Only the base condition is shifted.
        settings = settings.model_copy(update={"shift": [s for s in own_shifts if s != "gap"]})
        variant = Variant(
            dataset,
            model,
            method,
            condition,
            settings,
            seeds,
            kept_seeds,
            auto_seeds=config.seeds == "auto",
        )
        yield variant
        if "gap" in own_shifts:
            yield variant._replace(
                settings=overridden(settings, {"search.shared": False}), gap=True
            )


def _check_task(dataset: str, task: TaskName, method: str, settings: Settings) -> None:
    choices = ["nll"] if task == "control" else _deciding_metrics(task)
    if settings.metric not in choices:
        raise InputError(
            f"metric={settings.metric} does not apply to {dataset}, a {task} task. It takes "
            f"{', '.join(choices)}; per_dataset.{dataset}.metric sets one for it alone."
        )
    agents = [name for name, entry in METHODS.items() if entry.acts]
    choosing = settings.refit or settings.train.rows or settings.tune or settings.train.lr == "auto"
    if task == "control" and (method not in agents or choosing or settings.heldout.retrain is True):
        raise InputError(
            f"{dataset} is a control task. It takes the methods {', '.join(agents)}, and "
            "none of refit, train.rows, tune, heldout.retrain and train.lr=auto."
        )


def _deciding_metrics(task: TaskName | None = None) -> list[str]:
    """Return the metrics by which a study can choose and compare."""
    return [
        name
        for name, metric in METRICS.items()
        if metric.rope is not None and (task is None or task in metric.tasks)
    ]


def _check_names(kind: str, names: Sequence[str], known: Mapping[str, object]) -> None:
    for name in names:
        base, step = split_name(name) if kind == "method" else (name, None)
        method, search = split_search(name) if kind == "method" else (name, None)
        if search and not is_code(method):
            raise InputError(f"@{search} can follow only a method of your own, not {method}.")
        if search not in (None, *OWN_SEARCHES):
            raise unknown("search for a method of your own", search, OWN_SEARCHES)
        if base not in known and not (is_code(base) or (kind == "model" and is_pretrained(base))):
            raise unknown(kind, base, known)
        if step not in (None, *STEPS):
            raise unknown("post-hoc step", step, STEPS)
        if step and method_for(name).estimator:
            raise InputError(f"{base} is not a network, so it takes no post-hoc step.")
    if len(set(map(short_name, names))) < len(names):
        raise InputError(f"Two {kind}s have the same file name and function. Rename one of them.")


def _has_user_model(study: Study) -> bool:
    models = (name for dataset in study.datasets for name in _for_dataset(study, dataset).models)
    return any(name not in MODELS for name in models)


def _for_dataset(study: Study, dataset: str) -> Study:
    flat = flatten(study) | study.per_dataset.get(dataset, {})
    return validate(Study, flat, f" (in per_dataset.{dataset})")


def _conditions(study: Study) -> Iterator[tuple[str | None, str, Settings]]:
    """Yield the swept key, name and settings of the base condition and of each other one."""
    base = {key: value for key, value in flatten(study).items() if key in SETTING_KEYS}
    base["tune"] = checked_tune(validate(Settings, base))
    yield None, BASE, validate(Settings, base)
    for key, values in study.sweep.items():
        seen = [base[key]]
        for value in values:
            settings = validate(Settings, base | {key: value}, " (in the sweep)")
            if (checked := flatten(settings)[key]) not in seen:
                seen.append(checked)
                yield key, f"{key}={as_typed(checked)}", settings
