"""What a result depends on. This module alone decides when a stored result is reused.

Every fit, evaluation and run is recorded under a key, which is the digest of a JSON description.
A config key, or a field of a `FitSpec`, is part of that description unless it is declared here not
to be. So whoever forgets to declare one causes a needless training, and never a stale result.
Datasets and pretrained models describe themselves in the same way: see datamodules/core/digests.py.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from typing import Any

import numpy as np

from datamodules.core.dependencies import joint_digest
from datamodules.core.descriptions import TaskName
from datamodules.core.digests import fingerprint
from datamodules.core.user_code import short_name
from datamodules.tables.table import Table
from datamodules.text.texts import Texts
from study.config.keys import SETTING_KEYS, flatten
from study.config.schema import Settings
from study.core.keys import digest
from study.core.records import Fit
from study.core.requests import FitRequest
from study.core.rules import RULES, Rule
from study.core.specs import FitSpec, Setup
from study.methods import method_for, split_name, split_search
from study.methods.base import Method
from study.models import MODELS, PRETRAINED_MODEL, USER_MODEL, Model, model_for
from study.posthoc import STEPS

Json = dict[str, Any]

ALGORITHM = 1
"""The algorithm's version. Raise it when results change in a way that no config key tells."""
METRIC_VERSIONS = {"calibration_rmse": 2}
"""The versions of metrics whose formula has changed, since a metric may choose checkpoints."""
HELDOUT_RULE = {"heldout.noise": "gaussian", "heldout.pool": "checked"}
"""The held-out rule's choices, which are Gaussian noise and the rows that validations read."""

# The exceptions to "everything counts". Each entry is a dotted config key or a whole section.
# Models and rate rules add theirs: what is among the `options` of one counts only where it is used.

MACHINE_KEYS = ("train.device", "train.compiled", "train.save_minutes", "backbone.source")
"""Keys that never count, so that a result stays valid without a GPU, or if files move."""
METHOD_OPTIONS = ("init_p", "refit", "tune", "shift", "fixed", "grid", "search", "ensemble")
"""Keys that decide which fits a method asks for, but not what a fit gives.

They count for the runs of methods that list them as `options`.
"""
_RATE_SEARCH_KEYS = ("search.low", "search.high", "search.first")
"""The keys of `search` that concern only rates. A method that `tune` reaches reads the others."""
_TASK_KEYS: dict[str, tuple[TaskName, ...]] = {
    "likelihood": ("regression", "control"),
    "train.beta": ("regression", "control"),
    "model.grid_floor": ("regression", "control"),
    "model.context": ("language",),
    "agent": ("control",),
}
"""Keys that count only for certain tasks."""
_NETWORK_KEYS = (
    *("temperature", "length_scale", "kl_weight", "likelihood", "tune", "search", "test"),
    *("kl", "heldout", "model", "convert", "pretrained", "backbone", "agent"),
    *("validation.checks", "validation.samples", "validation.dropout_off", "validation.tolerance"),
    *("train.steps", "train.batch_size", "train.optimiser", "train.lr", "train.rate_lr"),
    *("train.schedule", "train.decay", "train.decay_steps", "train.warmup", "train.clip"),
    *("train.beta", "train.balance", "train.stack", "train.compiled", "train.precision"),
    *("train.save_minutes", "train.device"),
)
"""Keys that do not count for an estimator, such as `linear`, unless they are its `options`."""
_FIT_FIELDS_IN_NO_KEY = ("tuning", "to_beat")
"""Fields of `FitSpec` in no key. The rates describe `tuning`, and `to_beat` only saves disk."""

LATER_KEYS: Json = {
    "experiment": None,
    "budget": None,
    "likelihood": "gaussian",
    "model.frequencies": 0,
    "model.input_clip": None,
    "model.grid_floor": False,
    "model.depth": 4,
    "model.heads": 4,
    "model.context": 64,
    "convert.tie": [],
    "convert.leftovers": "removed",
    "pretrained.lr_share": 0.01,
    "pretrained.tokens": None,
    "train.beta": 0.0,
    "validation.calibration": 0,
    "tune": {},
    "shift": [],
    "grid.rates": [0.0, 0.05, 0.1, 0.25, 0.5],
    "kl.count": "channels",
    "model.dropped": "inputs",
    "model.statistics": "running",
    "model.detail": 0,
    "images.zoom": 1.0,
    "images.brightness": 1.0,
    "train.optimiser": "adam",
    "train.decay": 0.995,
    "train.decay_steps": 100,
    "train.balance": None,
    "agent.probes": 0,
    "agent.transitions": None,
    "kl.entropy_weight": 1.0,
    "late.start": 0.2,
    "validation.dropout_off": False,
    "heldout.prior_weight": 0.0,
    "heldout.shrinkage": 0.0,
    "heldout.retrain": False,
    "validation.tolerance": 0.0,
}
"""For each key that the first release lacked, the value at which all is as it was without it.

At this value a key does not count, so adding it trains nothing anew, and a stored config that lacks
it takes this value. Never change an entry. The default in conf/defaults.yaml may differ.
"""


def keys_of_run(task: TaskName, model: str, name: str, settings: Settings) -> tuple[str, ...]:
    """Return the config keys that a run of the method `name` reads. Sweeps of others skip it."""
    method, step = method_for(name), split_name(name)[1]
    options = ["test", "shift", *method.options, *RULES[method.rule].options]
    if settings.train.rows:
        options.append("train.rows")
    if not (step and STEPS[step].calibrates):  # A refit would train on the calibration rows.
        options.append("refit")
    keys = _keys(task, model, method, tuple(options))
    if set(keys).isdisjoint(settings.tune):
        return keys
    search = [key for key in SETTING_KEYS if _among(key, ["search"])]
    options += ["tune", *(key for key in search if key not in _RATE_SEARCH_KEYS)]
    return _keys(task, model, method, tuple(options))


def keys_of_fit(task: TaskName, model: str, method: Method, rule: str) -> tuple[str, ...]:
    """Return the config keys that one fit under the rate rule `rule` reads."""
    options = RULES[rule].options
    if task == "control":  # An agent scores each episode as it goes.
        options += ("test",)
    return _keys(task, model, method, options)


@cache
def _keys(task: TaskName, model: str, method: Method, options: tuple[str, ...]) -> tuple[str, ...]:
    entries: list[Model | Rule] = [*MODELS.values(), USER_MODEL, PRETRAINED_MODEL, *RULES.values()]
    optional = {"test", *METHOD_OPTIONS, *(name for entry in entries for name in entry.options)}
    chosen = {*options, *model_for(model).options}
    of_other_tasks = [name for name, tasks in _TASK_KEYS.items() if task not in tasks]

    def counts(key: str) -> bool:
        if _among(key, of_other_tasks) or (_among(key, optional) and not _among(key, chosen)):
            return False
        if method.estimator and _among(key, _NETWORK_KEYS):
            return key == "model.context" or _among(key, method.options)  # That cuts the data.
        return True

    return tuple(filter(counts, SETTING_KEYS))


def _among(key: str, names: Iterable[str]) -> bool:
    """Return whether `names` holds this dotted key, or its section."""
    return not {key, key.partition(".")[0]}.isdisjoint(names)


@dataclass(frozen=True, eq=False)
class Identity:
    """All that determines the results of one arm, and the keys that follow from it.

    Args:
        setup: The data, and the network with its settings.
        method_name: The method as the config names it, with any post-hoc step.
        seeds: All of the arm's seeds.
        seed_settings: For some seeds, the settings that differ from the arm's.
        redone: How often `--redo` has named the method.
        takes_input_shape: Whether a user's `build` is given the input's shape.
        corrections: What earlier releases did wrongly with this network of a user's.
    """

    setup: Setup
    method_name: str
    seeds: Sequence[int]
    seed_settings: Mapping[int, Mapping[str, Any]]
    redone: int = 0
    takes_input_shape: bool = False
    corrections: tuple[str, ...] = ()
    _fit_digests: dict[str, str] = field(default_factory=dict, init=False)

    @cached_property
    def method(self) -> Method:
        return method_for(self.method_name)

    @cached_property
    def base_method(self) -> str:
        """The method's name without a post-hoc step, and without the path of a user's file."""
        return short_name(split_name(self.method_name)[0])

    @property
    def step(self) -> str | None:
        return split_name(self.method_name)[1]

    @cached_property
    def settings(self) -> Json:
        """The values of the config keys that the arm reads."""
        network = self.setup.network
        keys = keys_of_run(network.info.task, network.model, self.method_name, network.settings)
        return self.values_of(keys, network.settings)

    @cached_property
    def versions(self) -> Json:
        """The versions of the algorithm and of outside code. Folders that differ do not join."""
        network, code = self.setup.network, self.setup.network.code
        versions: Json = {"algorithm": ALGORITHM}
        if network.backbone:
            versions["backbone.digest"] = network.backbone.digest
        if model := code.model or code.pretrained:
            versions["model.digest"] = model.digest
        own_method, own_name = code.method or code.rule, split_search(self.base_method)[0]
        if own_method:
            versions[f"{own_name}.digest"] = own_method.digest
        # With a user's method, one trial run has seen what the model and the method both read.
        if (observed := own_method or code.model) and observed.dependencies:
            name = own_name if own_method else "model"
            versions[f"{name}.dependencies"] = joint_digest(observed.dependencies)
        if self.takes_input_shape:
            versions["model.input_shape"] = True
        if network.settings.metric in METRIC_VERSIONS:
            versions["metric.version"] = METRIC_VERSIONS[network.settings.metric]
        return versions

    @cached_property
    def origin(self) -> Json:
        """All that determines the arm's fits, other than the settings. It names no method."""
        network, settings = self.setup.network, self.setup.network.settings
        model = network.estimator.name if network.estimator else network.model
        origin = {**self.versions, "data": network.info.digest, "model": model}
        if self.method.as_is:
            origin["as_is"] = True
        if network.estimator_validates:
            origin["estimator_validates"] = True
        if network.code.method and not network.code.method_is_searched:
            origin["given_rate"] = [settings.fixed.p]
        if settings.train.rows and not isinstance(self.setup.dataset, Table):
            origin["drawn"] = settings.train.rows
        if self.corrections:
            origin["corrections"] = list(self.corrections)
        if self.redone:
            origin["redone"] = [self.base_method, self.redone]
        return origin

    @cached_property
    def row_numbers(self) -> Json:
        """Where the rows stand in a user's file, if it has others between them.

        That changes no fit, but predictions and saved models name rows by their place in the file.
        """
        dataset = self.setup.dataset
        rows = dataset.file_rows if isinstance(dataset, Table | Texts) else None
        if rows is None or np.array_equal(rows, np.arange(len(rows))):
            return {}
        return {"file_rows": fingerprint(rows)}

    @property
    def searching_seed(self) -> int | None:
        """The seed whose search chooses the rate for all others, if they share one."""
        return self.seeds[0] if self.settings.get("search.shared") else None

    def values_of(self, keys: Sequence[str], settings: Settings) -> Json:
        """Return the values of these config keys, and the held-out rule if they are its keys."""
        flat = flatten(settings)
        values = {key: flat[key] for key in keys}
        return values | HELDOUT_RULE if "heldout.every" in values else values

    def determining(self, values: Mapping[str, Any]) -> Json:
        """Leave out what changes no result: the machine, and later keys at their neutral value."""
        return {
            key: value
            for key, value in values.items()
            if key not in MACHINE_KEYS and (key, value) not in LATER_KEYS.items()
        }

    def run_key(self, seed: int) -> str:
        """Return the key of the arm's whole run on this seed."""
        run = {"method": [self.base_method, self.step], "first": self.searching_seed, "seed": seed}
        settings = self.determining({**self.settings, **self.seed_settings.get(seed, {})})
        return digest({**self.origin, **self.row_numbers, **run, "settings": settings})

    def fit_keys(self, specs: Sequence[FitSpec], earlier: Sequence[Fit]) -> list[str]:
        """Return the keys of the fits that a run asks for at once, after its `earlier` fits."""
        return [self._fit_key(spec) for spec in specs]

    def evaluation_key(
        self,
        seed: int,
        fits: Sequence[FitRequest],
        step: str | None,
        step_fitted_to: Sequence[FitRequest],
    ) -> str:
        """Return the key of the test scores of these fits, pooled, after any post-hoc step."""
        section = self.setup.network.settings.test
        test = self.determining({f"test.{name}": value for name, value in section})
        has_dropout = any(fit.spec.rule != "off" for fit in fits)
        if not (has_dropout or (step and STEPS[step].linearises)):
            test["test.samples"] = 1
        description = {key.removeprefix("test."): value for key, value in test.items()}
        description["fits"] = [fit.key for fit in fits]
        description["step"] = [step, [fit.key for fit in step_fitted_to]] if step else None
        if self.method.estimator:  # Its likelihood is no part of its fit's key.
            description |= self.seed_settings.get(seed, {})
        return digest(description | self.row_numbers)

    def shifted_key(self, evaluation_key: str, shift: str) -> str:
        """Return the key of the same evaluation on corrupted images."""
        return digest([evaluation_key, shift])

    def _fit_key(self, spec: FitSpec) -> str:
        description = {
            each.name: getattr(spec, each.name)
            for each in fields(spec)
            if each.name not in _FIT_FIELDS_IN_NO_KEY
        }
        description["of"] = self._fit_digest(description.pop("rule"), description.pop("settings"))
        description["last"] = description.pop("last_step")
        description["rates"] = spec.rates.describe()
        return digest(description)

    def _fit_digest(self, rule: str, changes: Mapping[str, Any]) -> str:
        """Return the cached digest of what the fits of many seeds and trials share."""
        kind = digest([rule, dict(changes)])
        if kind not in self._fit_digests:
            network = self.setup.network.with_settings(changes)
            keys = keys_of_fit(network.info.task, network.model, self.method, rule)
            if undeclared := [key for key in keys if key not in self.settings]:
                raise ValueError(f"{self.base_method} must list {undeclared[0]} among its options.")
            settings = self.determining(self.values_of(keys, network.settings))
            self._fit_digests[kind] = digest({**self.origin, "rule": rule, "settings": settings})
        return self._fit_digests[kind]
