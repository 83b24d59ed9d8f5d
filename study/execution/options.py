"""Which config keys can change a result. The others are in no key, and their sweeps are skipped."""

from collections.abc import Iterable
from functools import cache

from datamodules.core.descriptions import TaskName
from study.config.keys import SETTING_KEYS
from study.config.schema import METHOD_OPTIONS
from study.methods.base import Method
from study.models import MODELS, USER_MODEL, Model, model_for
from study.rates import RULES, Rule

_DATA_KEYS = ("train.rows", "images", "validation.rows", "validation.calibration")
_ESTIMATOR_KEYS = (*_DATA_KEYS, "metric", "inference", "refit")
_REGRESSION_KEYS = ("likelihood", "train.beta", "model.grid_floor")


@cache
def run_keys(task: TaskName, model: str, method: Method) -> tuple[str, ...]:
    options = ("refit", "test", *method.options, *RULES[method.rule].options)
    return _keys(task, model, method, options)


@cache
def fit_keys(task: TaskName, model: str, method: Method, rule: str) -> tuple[str, ...]:
    """An agent scores each episode as it goes, so the test's settings are part of its fit."""
    return _keys(task, model, method, (*RULES[rule].options, *["test"] * (task == "control")))


def _keys(task: TaskName, model: str, method: Method, options: Iterable[str]) -> tuple[str, ...]:
    entries: list[Model | Rule] = [*MODELS.values(), USER_MODEL, *RULES.values()]
    optional = {"agent", "test", *METHOD_OPTIONS, *(o for entry in entries for o in entry.options)}
    read = {*options, *model_for(model).options, *["agent"] * (task == "control")}
    return tuple(
        key
        for key in SETTING_KEYS
        if _among(key, read) or not _among(key, optional)
        if task in ("regression", "control") or key not in _REGRESSION_KEYS
        if not method.estimator or _among(key, (*_ESTIMATOR_KEYS, *method.options))
    )


def _among(key: str, names: Iterable[str]) -> bool:
    return not {key, key.partition(".")[0]}.isdisjoint(names)
