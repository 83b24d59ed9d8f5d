"""The plan: every run of a study, with the keys under which its results are recorded."""

import hashlib
import json
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from datamodules.catalog import DATASETS, load_user_data
from datamodules.core.dataset import Dataset
from datamodules.core.errors import InputError
from datamodules.core.user_code import Code, is_code, short_name
from study.config.budget import with_budget
from study.config.keys import flatten
from study.config.schema import Study
from study.config.user_files import source
from study.core.records import Outcome
from study.core.specs import Setup, Training, UserCode
from study.execution.conditions import Variant, reads
from study.methods import method_for
from study.methods.refit import refit
from study.store.runs import BASE, MACHINE_KEYS, Arm

ALGORITHM = 1
"""Raise this whenever a change to training or scoring changes a result."""

# These decide which trainings a run needs, but not what any one of them gives.
_RUN_KEYS = ("refit", "search.trials", "search.shared")


@dataclass(frozen=True, eq=False)
class PlannedArm:
    """An arm with what it takes to train it."""

    arm: Arm
    setup: Setup
    identity: str
    """A digest of all that its trainings have in common."""

    def key(self, training: Training) -> str:
        return _digest(self.identity, repr(training))

    def procedure(self, seed: int) -> Generator[Training, Outcome, tuple[Outcome, Outcome]]:
        """The method's procedure. Returns the chosen outcome and the final one."""
        method, settings = method_for(self.arm.method), self.setup.settings
        chosen = yield from method.procedure(settings, seed, list(self.arm.runs))
        if not settings.refit:
            return chosen, chosen
        return chosen, (yield from refit(chosen, seed, own_masks=self.setup.own.as_is))


def load_datasets(study: Study, data_dir: Path) -> dict[str, Dataset]:
    """Reads every dataset, so that a bad one stops the study before any training."""
    return {
        name: load_user_data(source(name, study.data[name]))
        if name in study.data
        else DATASETS[name].load(data_dir)
        for name in study.datasets
    }


def plan(
    variants: Sequence[Variant], datasets: Mapping[str, Dataset], redone: Mapping[str, int]
) -> list[PlannedArm]:
    names = {name for own in variants for name in (own.model, own.method)}
    code = {name: Code.read(name) for name in names if is_code(name)}
    arms = [
        _plan(own, datasets[own.dataset], code, redone.get(short_name(own.method), 0))
        for own in variants
    ]
    # Only the base condition keeps models, but a swept one may be the first to train them.
    based = {own.identity for own in arms if own.arm.condition == BASE}
    return [
        own
        if own.identity in based
        else replace(own, setup=replace(own.setup, kept_seeds=frozenset()))
        for own in arms
    ]


def _plan(variant: Variant, dataset: Dataset, code: Mapping[str, Code], redone: int) -> PlannedArm:
    info, model, method = dataset.info, short_name(variant.model), short_name(variant.method)
    settings = with_budget(variant.settings, info)
    own = UserCode(code.get(variant.model), code.get(variant.method), as_is=method == "as-is")
    setup = Setup(dataset, model, settings, own, frozenset(variant.kept_seeds))
    dataset.check(loading := setup.loading())
    read = {
        key: value
        for key, value in flatten(settings).items()
        if reads(info.task, variant.model, variant.method, key)
    }
    if read.get("search.shared") and not info.fixed_split:
        raise InputError(
            f"search.shared needs a fixed split, but {variant.dataset} is split anew for each "
            "seed, so a shared rate would have seen test rows. Set search.shared=false."
        )
    shared = {key: value for key, value in read.items() if key not in MACHINE_KEYS + _RUN_KEYS}
    # Shown with the settings, so that folders that differ in them are not joined.
    parts = {"backbone": loading.view.backbone, "model": own.model, method: own.method}
    origins: dict[str, object] = {"algorithm": ALGORITHM}
    origins |= {f"{name}.digest": part.digest for name, part in parts.items() if part}
    identity = _digest(origins, info.digest, model, method, redone, shared)
    choices = [read.get(key) for key in _RUN_KEYS]
    searching_seed = variant.seeds[0] if read.get("search.shared") else None
    arm = Arm(
        dataset=variant.dataset,
        model=model,
        method=method,
        condition=variant.condition,
        settings=read | origins,
        runs={seed: _digest(identity, choices, searching_seed, seed) for seed in variant.seeds},
    )
    return PlannedArm(arm, setup, identity)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]
